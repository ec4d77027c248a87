"""Fitted Q evaluation where observations recur: a value for each pair of an observation and an action."""

import math

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrl.data.logs.episodes import distinct_rows
from tfrl.envs.collection.rollout import Transition
from tfrl.envs.offline.evidence import Evidence, Finding

_GROUPS = 20
_TRIAL_ROWS = 5_000
_SETTLED = 1e-7


def tabular_finding(evidence: Evidence, others: Transition) -> Finding:
    """The policy's value in the model that the scored steps make.

    Args:
        others: The steps that the policy learned from. They flatter it, so they only widen the interval: they show
            what may lie in the pairs that the scored steps lack.
    """
    table = _Table(evidence, others)
    is_scored = np.arange(len(table.reward)) < len(evidence.steps.reward)
    everyone = np.ones(len(evidence.horizons), bool)
    mean, values = table.expected_sum(table.reward, is_scored, everyone)
    targets = (table.reward + table.goes_on * values[table.next_pair])[is_scored]

    # The jackknife: the estimate without each group of episodes in turn.
    without_groups = []
    groups = np.arange(len(everyone)) % _GROUPS
    row_groups = groups[evidence.episode_of_row]
    for group in np.unique(groups):
        is_kept = is_scored.copy()
        is_kept[is_scored] = row_groups != group
        without_groups.append(table.expected_sum(table.reward, is_kept, groups != group)[0])
    freedom = len(without_groups) - 1

    with_gaps_filled = is_scored | table.lacking(is_scored)[table.pair]
    filled_mean, _ = table.expected_sum(table.reward, with_gaps_filled, everyone)
    return Finding(
        mean=mean,
        standard_error=math.sqrt(freedom * np.var(without_groups)),
        freedom=freedom,
        doubt=abs(filled_mean - mean),
        decisions=table.visits(np.ones(table.size, bool), is_scored),
        unsupported=table.visits(table.lacking(is_scored), is_scored),
        unknown=table.visits(table.lacking(with_gaps_filled), with_gaps_filled),
        stake=float(np.ptp(targets)),
    )


def _next_choices(evidence: Evidence, steps: Transition) -> np.ndarray:
    """The policy is not asked where an episode has terminated. There, the logged action fills the place."""
    choices = steps.action.copy()
    goes_on = ~steps.terminated
    if goes_on.any():
        observation = [leaf[goes_on] for leaf in steps.next_observation]
        choices[goes_on] = _choices(evidence, observation, steps.next_action_mask[goes_on])
    return choices


def _choices(evidence: Evidence, observation: list[np.ndarray], mask: np.ndarray) -> np.ndarray:
    """A policy that never wavers in a long trial is asked only once for each distinct observation."""

    def ask(rows: np.ndarray) -> np.ndarray:
        return evidence.choose([leaf[rows] for leaf in observation], mask[rows])

    _, examples, kinds = np.unique(distinct_rows([*observation, mask]), return_index=True, return_inverse=True)
    if len(mask) > 2 * (_TRIAL_ROWS + len(examples)):
        reused = ask(examples)[kinds]
        trial = np.linspace(0, len(mask) - 1, _TRIAL_ROWS, dtype=int)
        if np.array_equal(ask(trial), reused[trial]):
            return reused
    return ask(np.arange(len(mask)))


def _randomness(pairs: np.ndarray, successors: np.ndarray) -> float:
    """How often two rows of the same pair lead to different places."""
    order = np.argsort(pairs, kind="stable")
    is_same_pair = np.diff(pairs[order]) == 0
    differs = np.diff(successors[order]) != 0
    return float(differs[is_same_pair].sum() / np.maximum(is_same_pair.sum(), 1))


class _Table:
    """The log's steps, with a number for each pair that the log or the policy has."""

    def __init__(self, evidence: Evidence, others: Transition) -> None:
        scored = evidence.steps
        steps = tf.nest.map_structure(lambda *columns: np.concatenate(columns), scored, others)
        starts = [leaf[scored.first] for leaf in scored.observation]
        leaves = [np.concatenate(each) for each in zip(steps.observation, steps.next_observation, starts, strict=True)]
        first_choices = evidence.choose(starts, scored.action_mask[scored.first])
        choices = np.concatenate([steps.action, _next_choices(evidence, steps), first_choices])
        states = distinct_rows(leaves)
        pairs = distinct_rows([states, choices])

        rows = len(steps.reward)
        self.pair, self.next_pair, self._first_pair = np.split(pairs, [rows, 2 * rows])
        self.size = pairs.max() + 1
        self.reward = steps.reward.astype(np.float64)
        self.goes_on = evidence.discount * ~steps.terminated
        self._state_of_pair = np.zeros(self.size, int)
        self._state_of_pair[pairs] = states
        self._horizons = evidence.horizons
        successors = np.where(scored.terminated, -1, states[rows : rows + len(scored.reward)])
        self._randomness = _randomness(self.pair[: len(successors)], successors)

    def lacking(self, is_used: np.ndarray) -> np.ndarray:
        """bool [pair]: those that no used row shows."""
        return np.bincount(self.pair[is_used], minlength=self.size) == 0

    def visits(self, is_counted: np.ndarray, is_used: np.ndarray) -> float:
        """How often the policy comes to the counted pairs in an episode."""
        everyone = np.ones(len(self._horizons), bool)
        return self.expected_sum(np.zeros_like(self.reward), is_used, everyone, is_counted)[0]

    def expected_sum(
        self, reward: np.ndarray, is_used: np.ndarray, starts: np.ndarray, bonus: np.ndarray | float = 0.0
    ) -> tuple[float, np.ndarray]:
        """The mean sum of the rows' rewards and the pairs' bonuses from the marked starts, and each pair's value."""
        pair = self.pair[is_used]
        counts = np.bincount(pair, minlength=self.size)
        rewards = np.bincount(pair, reward[is_used], self.size)
        moves = sparse.csr_array((self.goes_on[is_used], (pair, self.next_pair[is_used])), (self.size, self.size))
        state_counts = np.bincount(self._state_of_pair, counts)
        # A lone row that happens to lead back to its own pair would trap the policy for good. So as far as the task
        # is random, a pair with few rows also leans on its observation's other rows. One with none has only those.
        own_share = counts**2 / np.maximum(counts**2 + self._randomness, 1)
        row_weights = own_share / np.maximum(counts, 1)

        def backed_up(values: np.ndarray) -> np.ndarray:
            sums = rewards + moves @ values
            state_means = np.bincount(self._state_of_pair, sums) / np.maximum(state_counts, 1)
            state_means[state_counts == 0] = sums.sum() / len(pair)
            return row_weights * sums + (1 - own_share) * state_means[self._state_of_pair] + bonus

        horizons = self._horizons[starts]
        first_pairs = self._first_pair[starts]
        values = np.zeros(self.size)
        total = 0.0
        for steps_left in range(1, horizons.max() + 1):
            before = values
            values = backed_up(before)
            if np.abs(values - before).max() <= _SETTLED * np.abs(values).max():
                total += values[first_pairs[horizons >= steps_left]].sum()
                break
            total += values[first_pairs[horizons == steps_left]].sum()
        return total / len(horizons), values
