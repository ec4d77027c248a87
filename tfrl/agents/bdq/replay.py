"""BDQ's replay: single steps in the order of time, from which n-step transitions and sequences are drawn."""

import math
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, PrioritizedMemory
from tfrl.agents.bdq import recipe
from tfrl.agents.bdq.config import BDQConfig
from tfrl.agents.bdq.network import branches_of
from tfrl.agents.bdq.returns import n_step_returns
from tfrl.agents.bdq.rewards import RewardUnits
from tfrl.extend import TaskSpec, Transition
from tfrl.math.seeds import fold, uniform

# Keeps a row whose error happens to be zero from being lost for good.
_PRIORITY_OFFSET = 1e-6
_FLAG = tf.TensorSpec([], tf.bool)

Rows = dict[str, Tensor]


class Spans(NamedTuple):
    """Drawn n-step transitions, each [batch], before their observations are read."""

    number: Tensor  # of the first step's row
    last_number: Tensor
    reward: Tensor  # the discounted sum
    steps: Tensor  # that the reward covers
    terminated: Tensor
    weight: Tensor


class Sample(NamedTuple):
    """Drawn n-step transitions, each [batch, ...]. What is `next` follows the last of the n steps."""

    observation: tuple[Tensor, ...]
    action_mask: Tensor | None
    action: Tensor  # the choice, [batch, branch]
    demonstrated: Tensor
    reward: Tensor  # the discounted sum
    steps: Tensor  # that the reward covers
    terminated: Tensor
    next_observation: tuple[Tensor, ...]
    next_action_mask: Tensor | None
    number: Tensor  # of the first step's row
    weight: Tensor


class Sequences(NamedTuple):
    """Drawn sequences, which may run on from one episode into the next.

    Attributes:
        steps: [time, batch, ...]. Only `observation` has the stored state. A step that has not been taken yet is not
            `valid`, and one whose episode does not go on in the sequence is `truncated`. None is `first` at the start,
            where the stored state applies.
        number: Of each one's first row, [batch].
        weight: [batch].
    """

    steps: Transition
    number: Tensor
    weight: Tensor


class Replay:
    """A memory with a row for each step, uniform or prioritised.

    The steps of several environments, and those of logs, lie between each other. So each row is linked to the step that
    its environment took next, and whatever spans steps is put together when it is drawn, by following those links.
    """

    def __init__(self, spec: TaskSpec, config: BDQConfig, num_envs: int, rewards: RewardUnits) -> None:
        fields = _fields(spec, config)
        row_bytes = sum(field.shape.num_elements() * field.dtype.size for field in fields.values())
        capacity = recipe.memory_capacity(config, branches_of(spec), row_bytes)
        length = config.burn_in + config.sequence_length
        if config.recurrent_size and capacity < num_envs * length:
            raise ValueError(
                f"memory_capacity={capacity} cannot hold a sequence of {length} steps for each of "
                f"{num_envs} environments. Raise it, or lower burn_in, sequence_length or num_envs."
            )
        self._config = config
        self._rewards = rewards
        self._recency = recipe.recency(config, spec)
        self._return_steps = config.steps_in_return(with_hindsight=spec.goals is not None)
        self._observation_fields = [leaf.name for leaf in spec.observations.leaves]
        self._next_observation_fields = [f"next_{name}" for name in self._observation_fields]
        self.memory = _new_memory(capacity, fields, config)

        # Each environment's newest row, which the next rollout links to its first.
        self._newest = tf.Variable(tf.zeros([num_envs], tf.int64), trainable=False)
        self._has_newest = tf.Variable(tf.zeros([num_envs], tf.bool), trainable=False)
        self.variables = self.memory.variables | {"newest": self._newest, "has_newest": self._has_newest}

    def add_rollout(self, steps: Transition) -> None:
        """Stores the environments' steps, [time, batch, ...], which go on from those of the rollout before."""
        kept = steps.valid
        if self._config.recurrent_size:
            # A step that was spent on a reset keeps its place, so that sequences run on past it.
            is_sound = tf.reduce_any(steps.valid)  # A rollout with a fault has no valid step.
            kept = tf.fill(kept.shape, is_sound)
        numbers = self._store(steps, kept, demonstrated=False)

        has_next = self._has_newest & kept[0]
        links = {"has_next": has_next, "next_row": numbers[0], "continues": ~steps.first[0]}
        self.memory.amend(self._newest, links, where=has_next)
        self._newest.assign(numbers[-1])
        self._has_newest.assign(kept[-1])

    def add_log(self, steps: Transition, *, demonstrated: bool) -> None:
        """Stores a log's valid steps, [time, 1, ...], which nothing precedes or follows."""
        self._store(steps, steps.valid, demonstrated=demonstrated)

    def sample(self, count: int, seed: Tensor, *, by_age: bool = True) -> Sample:
        """Transitions of `return_steps` steps, or of fewer where an episode or a rollout ends."""
        return self.read(self.draw_spans(count, seed, by_age=by_age))

    def draw_spans(self, count: int, seed: Tensor, *, by_age: bool = True) -> Spans:
        """The rows and the rewards of what `sample` would give."""
        config = self._config
        number, weight = self._draw(count, seed, by_age=by_age)
        numbers = self._follow(number, self._return_steps)
        path = self.memory.read(numbers, ["reward", "continues", "ends_rollout"])
        stops = ~path["continues"] | path["ends_rollout"]
        if config.return_steps == "auto":
            # Longer returns bring news of an ending sooner. Without any, they only add the faults of older policies.
            stops |= ~self._rewards.may_end()
        returns = n_step_returns(path["reward"], stops, numbers, steps=self._return_steps, discount=config.discount)
        terminated = self.memory.read(returns.last[0], ["terminated"])["terminated"]
        return Spans(number, returns.last[0], returns.reward[0], returns.steps[0], terminated, weight)

    def read(self, spans: Spans) -> Sample:
        """The transitions that these stand for."""
        # Fields that go unused are never read.
        first = self.memory.read(spans.number)
        last = self.memory.read(spans.last_number)
        return Sample(
            observation=_leaves(first, self._observation_fields),
            action_mask=first.get("action_mask"),
            action=tf.cast(first["action"], tf.int32),
            demonstrated=first["demonstrated"],
            reward=spans.reward,
            steps=spans.steps + tf.cast(first["extra_return_steps"], tf.float32),
            terminated=spans.terminated,
            next_observation=_leaves(last, self._next_observation_fields),
            next_action_mask=last.get("next_action_mask"),
            number=spans.number,
            weight=spans.weight,
        )

    def later_rows(self, numbers: Tensor, most: int, seed: Tensor) -> Tensor:
        """For each row, one drawn evenly from itself and the rest of its episode, as far as `most` rows in all."""

        def step_on(count: Tensor, current: Tensor, goes_on: Tensor, chosen: Tensor) -> tuple[Tensor, ...]:
            # Reservoir sampling: the length of an episode is known only at its end.
            count += 1
            takes_over = goes_on & (uniform(numbers.shape, fold(seed, count)) * tf.cast(count, tf.float32) < 1)
            links = self.memory.read(current, ["continues", "next_row"])
            goes_on &= links["continues"]
            following = tf.where(goes_on, links["next_row"], current)
            return count, following, goes_on, tf.where(takes_over, current, chosen)

        def is_unfinished(count: Tensor, current: Tensor, goes_on: Tensor, chosen: Tensor) -> Tensor:
            return (count < most) & tf.reduce_any(goes_on)

        start = (0, numbers, tf.ones_like(numbers, tf.bool), numbers)
        *_, chosen = tf.while_loop(is_unfinished, step_on, start)
        return chosen

    def observations(self, rows: Rows) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """The leaves before and after the steps of rows that were read from the memory."""
        return _leaves(rows, self._observation_fields), _leaves(rows, self._next_observation_fields)

    def info(self, rows: Rows) -> Tensor:
        """Their values for the goals' `info_keys`, [row, key], with NaN where there is none."""
        if "info" not in rows:
            return tf.zeros([*rows["reward"].shape, 0])
        return tf.where(rows["has_info"], rows["info"], math.nan)

    def sample_sequences(self, count: int, seed: Tensor) -> Sequences:
        """Sequences of `burn_in` and `sequence_length` steps. A row's priority is that of the one that it begins."""
        length = self._config.burn_in + self._config.sequence_length
        number, weight = self._draw(count, seed)
        rows = self.memory.read(self._follow(number, length))

        all_true = tf.ones([1, count], tf.bool)
        is_taken = tf.concat([all_true, rows["has_next"][:-1]], axis=0)
        episode_ends = ~rows["continues"][:-1]
        no_mask = tf.zeros([length, count, 0], tf.bool)
        steps = Transition(
            observation=_leaves(rows, [*self._observation_fields, "state"]),
            action_mask=rows.get("action_mask", no_mask),
            action=tf.cast(rows["action"], tf.int32),
            reward=rows["reward"],
            next_observation=_leaves(rows, self._next_observation_fields),
            next_action_mask=rows.get("next_action_mask", no_mask),
            terminated=rows["terminated"],
            truncated=tf.concat([episode_ends, all_true], axis=0),
            valid=rows["valid"] & is_taken,
            first=tf.concat([~all_true, episode_ends], axis=0),
        )
        return Sequences(steps, number, weight)

    def prioritize(self, numbers: Tensor, priorities: Tensor) -> None:
        """Sets the priorities of drawn rows, if the memory has any."""
        if isinstance(self.memory, PrioritizedMemory):
            self.memory.update_priorities(numbers, priorities + _PRIORITY_OFFSET)

    def _draw(self, count: int, seed: Tensor, *, by_age: bool = True) -> tuple[Tensor, Tensor]:
        """Row numbers and their weights. By a recency r, an age is the size times a uniform draw to the power 1 + r."""
        if not (by_age and self._recency):
            return self.memory.draw(count, seed)
        share = tf.cast(uniform([count], seed), tf.float64) ** (1 + self._recency)
        age = tf.cast(share * tf.cast(self.memory.size, tf.float64), tf.int64)
        return self.memory.added - 1 - age, tf.ones([count])

    def _store(self, steps: Transition, kept: Tensor, *, demonstrated: bool) -> Tensor:
        """Adds the kept steps, linked along time. Returns the numbers of their rows, [time, batch]."""
        length, batch = kept.shape
        fields = self.memory.fields
        kept_before = tf.cumsum(tf.cast(tf.reshape(kept, [-1]), tf.int64), exclusive=True)
        numbers = self.memory.added + tf.reshape(kept_before, [length, batch])
        is_last = tf.broadcast_to(tf.range(length)[:, None] == length - 1, [length, batch])
        has_next = _next_in_time(kept) & ~is_last
        rows = {
            "action_mask": steps.action_mask,
            "action": tf.cast(steps.action, fields["action"].dtype),
            "reward": steps.reward,
            "next_action_mask": steps.next_action_mask,
            "terminated": steps.terminated,
            "valid": steps.valid,
            "demonstrated": tf.fill([length, batch], demonstrated),
            "has_next": has_next,
            "next_row": _next_in_time(numbers),
            "continues": has_next & ~_next_in_time(steps.first),
            "ends_rollout": is_last,
            "extra_return_steps": tf.zeros([length, batch], tf.uint8),
        }
        for index, name in enumerate(self._observation_fields):
            rows[name] = steps.observation[index]
            rows[f"next_{name}"] = steps.next_observation[index]
        if self._config.recurrent_size:
            rows["state"] = steps.observation[-1]
        if "info" in fields:
            rows |= self._info_fields(steps)
        self.memory.add({name: rows[name] for name in fields}, where=kept)
        return numbers

    def _info_fields(self, steps: Transition) -> Rows:
        """The values by which goals are judged. They follow a rollout's leaves, and a log has none."""
        if len(steps.next_observation) > len(self._observation_fields):
            info = steps.next_observation[-1]
        else:
            info = tf.fill([*steps.reward.shape, *self.memory.fields["info"].shape], math.nan)
        has_info = ~tf.math.is_nan(info)
        return {"info": tf.where(has_info, info, 0.0), "has_info": has_info}

    def _follow(self, numbers: Tensor, length: int) -> Tensor:
        """The rows of `length` steps from each of `numbers`, [length, batch]. A row with no next one repeats."""
        if length == 1:
            return numbers[None]

        def next_rows(current: Tensor, _: Tensor) -> Tensor:
            links = self.memory.read(current, ["has_next", "next_row"])
            return tf.where(links["has_next"], links["next_row"], current)

        later = tf.scan(next_rows, tf.range(1, length), numbers)
        return tf.concat([numbers[None], later], axis=0)


def _fields(spec: TaskSpec, config: BDQConfig) -> dict[str, tf.TensorSpec]:
    """What a row holds. Checkpoints keep these names."""
    actions = branches_of(spec)
    fields = {}
    for when in ("", "next_"):
        for leaf in spec.observations.leaves:
            fields[when + leaf.name] = tf.TensorSpec(leaf.shape, leaf.dtype)
        if spec.masked or spec.picks:
            fields[when + "action_mask"] = tf.TensorSpec([sum(actions.mask_sizes)], tf.bool)

    choice_dtype = tf.uint8 if actions.widest <= 256 else tf.int32
    fields |= {
        "action": tf.TensorSpec([len(actions.sizes)], choice_dtype),
        "reward": tf.TensorSpec([]),
        "terminated": _FLAG,
        "demonstrated": _FLAG,
        # Whether the environment's next step is stored, in which row, and whether it is of the same episode.
        "has_next": _FLAG,
        "next_row": tf.TensorSpec([], tf.int64),
        "continues": _FLAG,
        # The network is updated between rollouts, so the steps after this one are those of another policy.
        "ends_rollout": _FLAG,
        # A checkpoint may bring rows whose reward is summed already, over so many more steps. Those have no links.
        "extra_return_steps": tf.TensorSpec([], tf.uint8),
    }
    if spec.recurrence:
        fields["state"] = tf.TensorSpec([spec.recurrence.size])  # The one that met the observation.
        fields["valid"] = _FLAG
    if spec.goals and spec.goals.info_keys:
        fields["info"] = tf.TensorSpec([len(spec.goals.info_keys)])
        fields["has_info"] = tf.TensorSpec([len(spec.goals.info_keys)], tf.bool)
    return fields


def _new_memory(capacity: int, fields: dict[str, tf.TensorSpec], config: BDQConfig) -> Memory | PrioritizedMemory:
    if not config.prioritized:
        return Memory(capacity, fields)
    return PrioritizedMemory(
        capacity,
        fields,
        priority_exponent=config.priority_exponent,
        importance_exponent=config.importance_exponent,
        anneal_updates=config.importance_updates,
    )


def _next_in_time(values: Tensor) -> Tensor:
    """For each step of [time, batch], the value at the step after it. The last step keeps its own."""
    return tf.concat([values[1:], values[-1:]], axis=0)


def _leaves(rows: Rows, names: list[str]) -> tuple[Tensor, ...]:
    return tuple(rows[name] for name in names)
