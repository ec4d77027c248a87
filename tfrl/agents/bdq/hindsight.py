"""Hindsight replay (Andrychowicz et al. 2017): steps are replayed as if for a goal that their episode reached later."""

import math
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.bdq.config import BDQConfig
from tfrl.agents.bdq.endings import GoalEndings
from tfrl.agents.bdq.replay import Replay, Rows, Sample, Spans
from tfrl.agents.bdq.returns import n_step_returns
from tfrl.extend import GoalLayout, GoalSteps, StoredNest, Transition, Verdict
from tfrl.math.seeds import random_rows, split, uniform
from tfrl.math.tensors import select

#: The paper's four goals in hindsight for each real one.
_AUTOMATIC_SHARE = 0.8
#: The most steps from a replayed one to the one that reaches its goal.
_FURTHEST_GOAL = 250
#: How often a round replays each relabelled transition, on average. Asking the task may cost more than learning.
_REUSE = 4
_MOST_BATCHES = 16


class Relabeled(NamedTuple):
    """Transitions for other goals, as the numbers of the replay's rows. All are [row]."""

    spans: Spans
    goal_number: Tensor  # of the row whose step reaches the goal
    valid: Tensor


class Outcomes(NamedTuple):
    """What single steps led to, [row]."""

    reward: Tensor
    terminated: Tensor
    valid: Tensor


class _Proposal(NamedTuple):
    """The rows whose steps the task is judging."""

    path: Tensor  # [step, row]
    stops: Tensor  # [step, row]
    goal_number: Tensor
    weight: Tensor


class Hindsight:
    """Mixes relabelled transitions into the samples of a replay.

    The replay holds only real steps. Before each rollout some are drawn, given goals, and judged by the task, and the
    updates after that rollout draw on those. So they are never stored, and the rows of a log are as good as any.

    Args:
        round_steps: Those of one rollout, over all its environments.
    """

    def __init__(self, replay: Replay, layout: GoalLayout, config: BDQConfig, round_steps: int) -> None:
        self._replay = replay
        self._layout = layout
        self._config = config
        self._share = _AUTOMATIC_SHARE if config.hindsight == "auto" else config.hindsight
        self.reward_limit = config.reward_clip or math.inf
        self._endings = GoalEndings()
        self.variables = self._endings.variables

        batches = config.updates_per_step * round_steps * self._share / _REUSE
        self._size = math.ceil(config.batch_size * min(max(batches, 1), _MOST_BATCHES))

        # Each round writes these before it reads them, so checkpoints leave them out.
        numbers = tf.zeros([self._size], tf.int64)
        values = tf.zeros([self._size])
        flags = tf.zeros([self._size], tf.bool)
        path = tf.zeros([config.return_steps, self._size], tf.int64)
        self._proposal = StoredNest(_Proposal(path, tf.cast(path, tf.bool), numbers, values))
        self._relabeled = StoredNest(Relabeled(Spans(numbers, numbers, values, values, flags, values), numbers, flags))
        self._outcomes = StoredNest(Outcomes(values, flags, flags))

    def propose(self, seed: Tensor) -> GoalSteps:
        """Draws steps, each with a later goal and the steps of its return, as rows of [step * row]."""
        return tf.cond(self._replay.memory.size > 0, lambda: self._drawn_steps(seed), self._no_steps)

    def accept(self, steps: GoalSteps, verdict: Verdict) -> None:
        """Puts the judged steps together into transitions."""
        config = self._config
        proposal = self._proposal.read()
        endings = self._endings
        endings.observe(verdict.real_closeness, steps.terminated, steps.valid)

        # An ending that was not for the real goal, such as a crash, happens whatever the goal.
        ends_anyway = steps.terminated & ~endings.ends(verdict.real_closeness)
        flat = Outcomes(verdict.reward, ends_anyway | endings.ends(verdict.closeness), steps.valid)
        outcomes = tf.nest.map_structure(lambda each: tf.reshape(each, proposal.path.shape), flat)
        returns = n_step_returns(
            outcomes.reward,
            stops=proposal.stops | outcomes.terminated,
            per_step=(proposal.path, outcomes.terminated),
            steps=config.return_steps,
            discount=config.discount,
        )
        last, terminated = returns.last
        spans = Spans(proposal.path[0], last[0], returns.reward[0], returns.steps[0], terminated[0], proposal.weight)
        self._relabeled.write(Relabeled(spans, proposal.goal_number, outcomes.valid[0]))
        self._outcomes.write(tf.nest.map_structure(lambda each: each[0], outcomes))

    def outcomes(self) -> Outcomes:
        """The first step of each of this round's relabelled transitions."""
        return self._outcomes.read()

    def sample(self, count: int, seed: Tensor) -> Sample:
        """As the replay's `sample`, with a share of the transitions relabelled."""
        replay = self._replay
        real_seed, relabeled_seed, share_seed = split(seed, 3)
        real = replay.draw_spans(count, real_seed)
        relabeled = random_rows(self._relabeled.read(), count, relabeled_seed)

        # The latest rollout may have taken the place of a row since it was judged. Later rows outlast their first.
        is_held = relabeled.spans.number >= replay.memory.added - replay.memory.size
        is_relabeled = relabeled.valid & is_held & (uniform([count], share_seed) < self._share)
        sample = replay.read(select(is_relabeled, relabeled.spans, real))

        goal_number = tf.where(is_relabeled, relabeled.goal_number, real.number)
        goal = self._goal_reached_in(replay.memory.read(goal_number))

        def with_goal(observation: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            chosen = select(is_relabeled, goal, self._layout.desired(observation))
            return self._layout.asking_for(chosen, observation)

        return sample._replace(
            observation=with_goal(sample.observation),
            next_observation=with_goal(sample.next_observation),
            # A teacher's choice was for the real goal.
            demonstrated=sample.demonstrated & ~is_relabeled,
        )

    def _drawn_steps(self, seed: Tensor) -> GoalSteps:
        replay = self._replay
        draw_seed, goal_seed = split(seed, 2)
        drawn = replay.memory.draw(self._size, draw_seed)
        goal_number = replay.later_rows(drawn.number, _FURTHEST_GOAL, goal_seed)
        path, stops = replay.return_paths(drawn.number)
        self._proposal.write(_Proposal(path, stops, goal_number, drawn.weight))

        rows = replay.memory.read(tf.reshape(path, [-1]))
        goal_rows = replay.memory.read(tf.tile(goal_number, [self._config.return_steps]))
        is_in_return = tf.cumsum(tf.cast(stops, tf.int32), exclusive=True) == 0
        is_single_step = tf.cast(rows["extra_return_steps"], tf.int32) == 0
        return self._goal_steps(rows, goal_rows, valid=tf.reshape(is_in_return, [-1]) & is_single_step)

    def _no_steps(self) -> GoalSteps:
        count = self._config.return_steps * self._size
        fields = self._replay.memory.fields
        rows = {name: tf.zeros([count, *field.shape], field.dtype) for name, field in fields.items()}
        return self._goal_steps(rows, rows, valid=tf.zeros([count], tf.bool))

    def _goal_steps(self, rows: Rows, goal_rows: Rows, valid: Tensor) -> GoalSteps:
        observation, next_observation = self._replay.observations(rows)
        return GoalSteps(
            other_goal=self._goal_reached_in(goal_rows),
            achieved=self._goal_reached_in(rows),
            desired_before=self._layout.desired(observation),
            desired_after=self._layout.desired(next_observation),
            info=self._replay.info(rows),
            reward=rows["reward"],
            terminated=rows["terminated"],
            valid=valid,
        )

    def _goal_reached_in(self, rows: Rows) -> tuple[Tensor, ...]:
        _, next_observation = self._replay.observations(rows)
        return self._layout.achieved(next_observation)


def with_reached_goals(layout: GoalLayout, steps: Transition) -> Transition:
    """The steps, and then the same with the goals that they reached as the desired ones, for an encoder's statistics.

    A task may ask for one goal only. To statistics of that alone, all others would look alike.
    """
    reached = layout.achieved(steps.next_observation)
    relabeled = steps._replace(observation=layout.asking_for(reached, steps.observation))
    return tf.nest.map_structure(lambda *both: tf.concat(both, axis=0), steps, relabeled)
