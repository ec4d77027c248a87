"""Hindsight replay (Andrychowicz et al. 2017): steps are replayed as if for a goal that their episode reached later."""

import math
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.bdq.config import BDQConfig
from tfrl.agents.bdq.endings import Endings
from tfrl.agents.bdq.replay import Replay, Rows, Sample, Spans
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
    """Single steps for other goals, by the numbers of the replay's rows. All are [row]."""

    number: Tensor
    weight: Tensor
    goal_number: Tensor  # of the row whose step reaches the goal
    reward: Tensor
    terminated: Tensor
    valid: Tensor

    def spans(self) -> Spans:
        """These as transitions of one step."""
        return Spans(self.number, self.number, self.reward, tf.ones_like(self.reward), self.terminated, self.weight)


class Hindsight:
    """Mixes relabelled transitions into the samples of a replay.

    The replay holds only real steps. Before each rollout some are drawn, given goals, and judged by the task, and the
    updates after that rollout draw on those. So they are never stored, and the rows of a log are as good as any.

    Only real transitions span several steps. The actions after a relabelled step were chosen for another goal, so their
    rewards would understate what the policy can do for this one.

    Args:
        round_steps: Those of one rollout, over all its environments.
    """

    def __init__(self, replay: Replay, layout: GoalLayout, config: BDQConfig, round_steps: int) -> None:
        self._replay = replay
        self._layout = layout
        self._config = config
        self._share = _AUTOMATIC_SHARE if config.hindsight == "auto" else config.hindsight
        self.reward_limit = config.reward_clip or math.inf
        self._endings = Endings()
        self.variables = self._endings.variables

        batches = config.updates_per_step * round_steps * self._share / _REUSE
        self._size = math.ceil(config.batch_size * min(max(batches, 1), _MOST_BATCHES))

        # Each round writes these before it reads them, so checkpoints leave them out.
        numbers = tf.zeros([self._size], tf.int64)
        values = tf.zeros([self._size])
        flags = tf.zeros([self._size], tf.bool)
        self._relabeled = StoredNest(Relabeled(numbers, values, numbers, values, flags, flags))

    @property
    def relabeled(self) -> Relabeled:
        """The steps that this round's updates draw on."""
        return self._relabeled.read()

    def propose(self, seed: Tensor) -> GoalSteps:
        """Draws steps, each with a goal that its episode reached then or later."""
        return tf.cond(self._replay.memory.size > 0, lambda: self._drawn_steps(seed), self._no_steps)

    def accept(self, steps: GoalSteps, verdict: Verdict) -> None:
        """Gives the proposed steps their rewards and endings."""
        terminated = self._endings.of_relabeled(steps, verdict)
        self._relabeled.write(self.relabeled._replace(reward=verdict.reward, terminated=terminated, valid=steps.valid))

    def sample(self, count: int, seed: Tensor) -> Sample:
        """As the replay's `sample`, with a share of the transitions relabelled."""
        replay = self._replay
        real_seed, relabeled_seed, share_seed = split(seed, 3)
        real = replay.draw_spans(count, real_seed)
        relabeled = random_rows(self.relabeled, count, relabeled_seed)

        # The latest rollout may have taken the place of a row since it was judged. Later rows outlast their first.
        is_held = relabeled.number >= replay.memory.added - replay.memory.size
        is_relabeled = relabeled.valid & is_held & (uniform([count], share_seed) < self._share)
        sample = replay.read(select(is_relabeled, relabeled.spans(), real))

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
        self._relabeled.write(
            self.relabeled._replace(number=drawn.number, weight=drawn.weight, goal_number=goal_number)
        )

        rows = replay.memory.read(drawn.number)
        is_single_step = tf.cast(rows["extra_return_steps"], tf.int32) == 0
        return self._goal_steps(rows, replay.memory.read(goal_number), valid=is_single_step)

    def _no_steps(self) -> GoalSteps:
        count = self._size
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
