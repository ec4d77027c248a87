"""What a policy is worth, from a log alone."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from scipy import special

from tfrl.core.settings import Count, Fraction, Natural, checked
from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.nests import values_of
from tfrl.core.spaces.observations import Observations
from tfrl.data.logs.columns import columns_of
from tfrl.data.logs.endings import fair_rows, require_no_hidden_limit
from tfrl.data.logs.episodes import Episodes
from tfrl.data.logs.log import CLOSING_REWARD, spaces_of
from tfrl.data.logs.masks import has_masks
from tfrl.data.replay.memory import Memory
from tfrl.envs.actors import Playable
from tfrl.envs.collection.logged import checked_log, steps_of
from tfrl.envs.collection.rollout import Transition
from tfrl.envs.offline.evidence import Evidence, Finding
from tfrl.envs.offline.simulated import simulated_finding
from tfrl.envs.offline.tabular import tabular_finding
from tfrl.policies.plain_function import PlainFunction
from tfrl.policies.policy import Policy, require_layout
from tfrl.policies.task_spec import TaskSpec

_FEWEST_EPISODES = 5
_LONGEST_HORIZON = 100_000
#: Without a time limit, the policy is followed for so many of the log's longest episodes, and must end far sooner.
_OPEN_HORIZON = 10
_LATEST_END = 1 / 5
#: There is no bound on a return if so many decisions of an episode, and such a share of them, are unknown to the log.
_MOST_UNKNOWN = 0.5
_MOST_UNKNOWN_SHARE = 0.02
_CHUNK = 8192

#: From the leaves of observations and their masks to the policy's choices.
_Choose = Callable[[Sequence[np.ndarray], np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class ValueEstimate:
    """What `estimate_value` found.

    Attributes:
        mean: The policy's expected return.
        confidence_interval: A 95% interval for it. It is infinite if the log cannot bound the return.
        coverage: The share of the policy's decisions that the scored episodes support, from 0 to 1.
        log_return: The mean return of the log's own episodes.
        episodes: How many were scored: those that the policy has not learned from.
        horizon: The most steps that count in a return, or None if episodes run until they terminate.
    """

    mean: float
    confidence_interval: tuple[float, float]
    coverage: float
    log_return: float
    episodes: int
    horizon: int | None

    def __str__(self) -> str:
        low, high = self.confidence_interval
        span = "until episodes end" if self.horizon is None else f"over a horizon of {self.horizon:,}"
        return (
            f"{self.mean:.5g} (95% interval {low:.5g} to {high:.5g}, from {self.episodes:,} episodes, with a coverage "
            f"of {self.coverage:.0%}) {span}; the log's own return is {self.log_return:.5g}"
        )


def estimate_value(
    policy: Playable,
    log: Memory,
    *,
    discount: float = 1.0,
    horizon: int | None = None,
    deterministic: bool | None = None,
    seed: int = 0,
) -> ValueEstimate:
    """A policy's expected return, in a model of the episodes of a log that it has not learned from.

    It cannot see whether the logged decisions depended on something that the log lacks. Then it may be far off.

    Args:
        policy: A live or a loaded policy, or a function of one observation, as `evaluate` takes it.
        log: Whole episodes. It needs no probabilities of the actions.
        discount: What a reward is worth one step earlier.
        horizon: The most steps that count. By default the log's time limit; without one, episodes run until they
            terminate, or as long as the log's if none of those does.
        deterministic: Whether a policy takes its most likely action or draws one. By default `policy.deterministic`.
        seed: Decides those draws, and the fit.
    """
    discount = checked("discount", discount, Fraction)
    horizon = checked("horizon", horizon, Count | None)
    deterministic = checked("deterministic", deterministic, bool | None)
    seed = checked("seed", seed, Natural)
    columns = columns_of(log)
    spec = _spec_for(policy, log)
    choose = _chooser(policy, spec, deterministic, seed)
    episodes = Episodes(checked_log(log, spec, 1, needs_next_masks=True))
    is_scored = _unseen(policy, episodes)
    require_no_hidden_limit(episodes, columns)

    # The last row of a table's episode that just stops is a decision too, though no step.
    has_closing_row = episodes.log.truncated[episodes.lasts] & (CLOSING_REWARD in columns)
    lengths = episodes.lengths + has_closing_row
    horizons = _horizons(lengths, episodes.log.terminated[episodes.lasts], horizon)
    is_open = horizons is None
    if horizons is None:
        horizons = np.full(len(episodes), min(_OPEN_HORIZON * lengths.max(), _LONGEST_HORIZON))
    elif horizons.max() > _LONGEST_HORIZON:
        raise ValueError(f"A return can have at most {_LONGEST_HORIZON:,} steps. Pass a shorter horizon=.")

    steps = steps_of(episodes.log, spec)
    is_scored_row = is_scored[episodes.of_row]
    is_fair = fair_rows(episodes, columns)
    evidence = Evidence(_rows(steps, is_fair & is_scored_row), choose, horizons[is_scored], discount)
    if spec.actions.discrete and episodes.observations_recur:
        finding = tabular_finding(evidence, _rows(steps, is_fair & ~is_scored_row))
    else:
        finding = simulated_finding(evidence, spec, seed)
    margin = _margin(finding)
    if is_open and math.isfinite(margin) and finding.decisions > _LATEST_END * horizons.max():
        raise ValueError(
            "The policy's episodes would last far longer than any in the log, which shows no time limit. Pass "
            "horizon=, the most steps that are to count."
        )

    coverage = float(np.nan_to_num(np.clip(1 - finding.unsupported / finding.decisions, 0, 1)))
    interval = (float(finding.mean - margin), float(finding.mean + margin))
    if not math.isfinite(margin):
        interval = (-math.inf, math.inf)
        warnings.warn(
            f"The log does not show enough of what this policy does (its coverage is {coverage:.0%}), so the "
            "interval is infinite, and the mean is a guess. Log more varied actions, or stay nearer to the log's.",
            stacklevel=2,
        )
    return ValueEstimate(
        mean=float(finding.mean),
        confidence_interval=interval,
        coverage=coverage,
        log_return=_log_return(episodes, columns.get(CLOSING_REWARD), horizons, discount),
        episodes=len(evidence.horizons),
        horizon=None if is_open else int(horizons.max()),
    )


def _spec_for(policy: Playable, log: Memory) -> TaskSpec:
    """The spaces in which the log is read. A Box of actions is continuous, whatever bins the policy has."""
    if not isinstance(policy, Policy):
        if not callable(policy):
            raise TypeError(f"estimate_value takes a policy, such as agent.policy, or a function, not {policy!r}.")
        observation_space, action_space = spaces_of(log)
        return TaskSpec(Observations(observation_space), actions_of(action_space), has_masks(log.fields))

    interface = policy.interface
    if interface.state_size or interface.players:
        raise ValueError("A log lacks the states of a recurrent policy, and the seats of a game. Use tfrl.evaluate.")
    policy.log_record.require_categories(log.categories)
    action_space = policy.action_space
    if log.observation_space is not None:
        observation_space, action_space = spaces_of(log)
        require_layout(policy, observation_space, action_space)
    return TaskSpec(interface.observations, actions_of(action_space), interface.masked or has_masks(log.fields))


def _chooser(policy: Playable, spec: TaskSpec, deterministic: bool | None, seed: int) -> _Choose:
    actions = spec.actions
    generator = np.random.default_rng(seed)
    if deterministic is not None and not isinstance(policy, Policy):
        raise ValueError("deterministic= is for tfrl's policies, and a function acts its own way. Leave it out.")

    def parts_of_chunk(leaves: list[np.ndarray], mask: np.ndarray) -> list[np.ndarray]:
        if not isinstance(policy, Policy):
            parts = PlainFunction(policy, spec.observations, actions).act(leaves, mask)
            if actions.discrete:
                return parts
            return [part.numpy() for part in actions.decode_parts(actions.encode(parts))]  # Boxes are clipped.
        observation = spec.observations.join(leaves)
        given_mask = mask if spec.masked else None
        action = policy.act(observation, action_mask=given_mask, deterministic=deterministic, seed=generator)
        return values_of(policy.action_space, action)

    def choose(leaves: Sequence[np.ndarray], mask: np.ndarray) -> np.ndarray:
        # A step that meets a time limit need not come with a mask.
        mask = mask | ~mask.any(axis=1, keepdims=True)
        choices = []
        for start in range(0, len(mask), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            choices.append(actions.encode(parts_of_chunk([leaf[chunk] for leaf in leaves], mask[chunk])))
        return np.concatenate(choices)

    return choose


def _rows(steps: Transition, is_kept: np.ndarray) -> Transition:
    return tf.nest.map_structure(lambda column: column[is_kept], steps)


def _unseen(policy: Playable, episodes: Episodes) -> np.ndarray:
    is_unseen = np.ones(len(episodes), bool)
    if isinstance(policy, Policy):
        is_unseen = ~episodes.seen_by(policy.log_record.fingerprints)
    count = np.count_nonzero(is_unseen)
    if count >= _FEWEST_EPISODES:
        return is_unseen
    if is_unseen.all():
        raise ValueError(f"An interval needs {_FEWEST_EPISODES} episodes or more, and the log has {count}. Log more.")
    raise ValueError(
        f"The policy has learned from {len(episodes) - count:,} of the log's {len(episodes):,} episodes, which would "
        f"flatter it, and an interval needs {_FEWEST_EPISODES} others. Give it a log that it has not seen, or "
        "train with the log as the task and a held_out share that leaves enough."
    )


def _horizons(lengths: np.ndarray, terminated: np.ndarray, horizon: int | None) -> np.ndarray | None:
    """The most steps that count from each episode's start, or None if there is no limit."""
    if horizon is not None:
        return np.full(len(lengths), horizon)
    at_limit = np.count_nonzero(~terminated & (lengths == lengths.max()))
    if not terminated.any() and at_limit <= len(lengths) / 2:
        return lengths
    if at_limit > 1:
        return np.full(len(lengths), lengths.max())
    return None


def _margin(finding: Finding) -> float:
    """Half the interval: for chance, for the model's faults, and for what the log does not show."""
    if finding.unknown > max(_MOST_UNKNOWN, _MOST_UNKNOWN_SHARE * finding.decisions):
        return math.inf
    chance = special.stdtrit(finding.freedom, 0.975) * finding.standard_error
    rounding = 1e-6 * abs(finding.mean)
    return float(chance + finding.doubt + finding.unknown * finding.stake + rounding)


def _log_return(episodes: Episodes, closing: np.ndarray | None, horizons: np.ndarray, discount: float) -> float:
    log = episodes.log
    times = episodes.times
    limits = horizons[episodes.of_row]
    total = np.sum(log.reward * discount**times, where=times < limits, dtype=np.float64)
    if closing is not None:  # A table's log is in order as it was made, so its rows have not moved.
        total += np.sum(closing * discount ** (times + 1), where=times + 1 < limits)
    return float(total / len(episodes))
