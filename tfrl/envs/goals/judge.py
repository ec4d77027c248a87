"""Asking a task what stored steps would have led to, had they been taken for other goals."""

import abc
from typing import NamedTuple, Protocol

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.graph.bridge import Bridge
from tfrl.core.graph.functions import Deferred, compiled
from tfrl.core.spaces.goals import GoalLayout
from tfrl.math.tensors import select

Goal = tuple[Tensor, ...]

#: Rewards that differ by less than this share of their size may differ by the rounding of goals to float32 alone.
_ROUNDING = 1e-2


class GoalSteps(NamedTuple):
    """Real steps, each with a goal to judge it by. All are [row, ...]."""

    other_goal: Goal
    achieved: Goal  # after the step
    desired_before: Goal
    desired_after: Goal
    info: Tensor  # [row, key], NaN where there is no value
    reward: Tensor
    terminated: Tensor
    valid: Tensor  # The task is not asked about the other rows, and their verdicts mean nothing.


class Verdict(NamedTuple):
    """What a task says of `GoalSteps`. All are [row].

    A step's closeness to a goal is what its reward lacks of the one for an exact hit: 0 there, and negative elsewhere.
    """

    reward: Tensor  # for the other goal
    closeness: Tensor  # to the other goal
    real_closeness: Tensor
    terminated: Tensor | None  # by `compute_terminated`, for the other goal. None if the task has no such method.
    real_terminated: Tensor | None


class Relabeler(Protocol):
    """The part of an agent that has steps judged before each rollout.

    Attributes:
        reward_limit: The size to which its stored rewards are clipped. It may be infinite.
    """

    reward_limit: float

    def propose(self, seed: Tensor) -> GoalSteps:
        """The steps to judge, always the same number."""

    def accept(self, steps: GoalSteps, verdict: Verdict) -> None:
        """Takes the answer."""


class Cases(NamedTuple):
    """The arguments of a task's methods, [row, ...]."""

    achieved: Goal
    desired: Goal
    info: Tensor
    is_asked: Tensor


class Scores(NamedTuple):
    """Their results, [row]."""

    reward: Tensor
    terminated: Tensor  # False if the task has no method for it.


class Judge(abc.ABC):
    """A task's `compute_reward` and `compute_terminated`, as seen from a graph.

    Attributes:
        layout: Where the task's observations hold their goals.
        tells_endings: Whether it has `compute_terminated`.
    """

    layout: GoalLayout
    tells_endings: bool

    def serve(self, relabeler: Relabeler, seed: Deferred[Tensor], bridge: Bridge) -> None:
        """Judges one proposal. However many steps it has, the task is reached once."""

        def ask() -> tuple[GoalSteps, Cases]:
            steps = relabeler.propose(seed())
            return steps, self._cases(steps)

        def answer() -> Tensor:
            verdict, is_unexplained = self._verdict(steps, scores, relabeler.reward_limit)
            relabeler.accept(steps, verdict)
            return tf.reduce_any(is_unexplained)

        steps, cases = compiled(ask)
        scores = self.score(cases, bridge)
        self.report(compiled(answer), bridge)

    @abc.abstractmethod
    def score(self, cases: Cases, bridge: Bridge) -> Scores:
        """Calls the task's methods."""

    @abc.abstractmethod
    def report(self, has_unexplained_rewards: Tensor, bridge: Bridge) -> None:
        """Hears whether `step` has paid something else than `compute_reward` says."""

    @abc.abstractmethod
    def close(self) -> None:
        """Releases any environment that was made only for this."""

    def _cases(self, steps: GoalSteps) -> Cases:
        """Four for each step: with the other goal, the real one after and before the step, and an exact hit."""
        valid = steps.valid

        def case(desired: Goal, is_asked: Tensor) -> Cases:
            return Cases(steps.achieved, desired, steps.info, is_asked)

        cases = [
            case(steps.other_goal, valid),
            case(steps.desired_after, valid),
            case(steps.desired_before, valid & _goal_moved(steps)),
            case(steps.achieved, valid),
        ]
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *cases)

    def _verdict(self, steps: GoalSteps, scores: Scores, reward_limit: float) -> tuple[Verdict, Tensor]:
        """The verdict, and which steps have a real reward that the task's method does not account for."""
        other, after, before, hit = map(Scores, tf.split(scores.reward, 4), tf.split(scores.terminated, 4))

        def clipped(reward: Tensor) -> Tensor:
            return tf.clip_by_value(reward, -reward_limit, reward_limit)

        def excess_over(score: Scores) -> Tensor:
            return steps.reward - clipped(score.reward)

        # A task that sets a new goal within a step may have paid for the old one.
        paid_for_old = _goal_moved(steps) & (tf.abs(excess_over(before)) < tf.abs(excess_over(after)))
        real = select(paid_for_old, before, after)

        # What `step` pays besides, such as the price of a crash, is paid whatever the goal.
        excess = excess_over(real)
        verdict = Verdict(
            reward=clipped(other.reward + excess),
            closeness=other.reward - hit.reward,
            real_closeness=real.reward - hit.reward,
            terminated=other.terminated if self.tells_endings else None,
            real_terminated=real.terminated if self.tells_endings else None,
        )

        is_mishap = steps.terminated & ~real.terminated & (verdict.real_closeness < 0)
        mean_size = tf.reduce_mean(tf.abs(steps.reward))
        exceeds_rounding = tf.abs(excess) > _ROUNDING * tf.maximum(tf.abs(steps.reward), mean_size)
        return verdict, steps.valid & exceeds_rounding & ~is_mishap


def _goal_moved(steps: GoalSteps) -> Tensor:
    """[row]: whether the desired goal is another after the step."""
    rows = steps.valid.shape[0]
    pairs = zip(steps.desired_before, steps.desired_after, strict=True)
    differences = [tf.reshape(before != after, [rows, -1]) for before, after in pairs]
    return tf.reduce_any(tf.concat(differences, axis=1), axis=1)
