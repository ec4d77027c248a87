"""A policy's value where observations do not recur: by playing it in models that are fitted to the log."""

import numpy as np

from tfrl.envs.offline.evidence import Evidence, Finding
from tfrl.envs.offline.step_model import MEMBERS, StepModel
from tfrl.policies.task_spec import TaskSpec

#: About so many steps are played in each member, in so many episodes at least and at most.
_STEPS = 10_000
_FEWEST_PLAYS = 50
_MOST_PLAYS = 2_000
#: A play is over once it is this unlikely to have come so far, discounts included.
_NEGLIGIBLE = 1e-3
_LARGEST = 1e30
#: The members share some faults. So each step may be off by a share of a typical reward, and the gain over the log's
#: own return by a share of itself.
_STEP_DOUBT = 0.02
_GAIN_DOUBT = 0.05


def simulated_finding(evidence: Evidence, spec: TaskSpec, seed: int) -> Finding:
    """The mean over the members. Each has its own resample of the episodes, so their spread is a standard error."""
    steps = evidence.steps
    generator = np.random.default_rng(seed)
    episodes = len(evidence.horizons)
    weights = generator.dirichlet(np.ones(episodes), MEMBERS).T
    model = StepModel(steps, spec, episodes * weights[evidence.episode_of_row], seed)

    plays = int(np.clip(_STEPS * episodes / len(steps.reward), _FEWEST_PLAYS, _MOST_PLAYS))
    starts = np.stack([generator.choice(episodes, plays, p=each) for each in weights.T], axis=1)
    states = model.states.flat(steps.observation, steps.action_mask)[steps.first][starts]
    horizons = evidence.horizons[starts]

    # In place of ending by chance, a play goes on with less weight.
    weight = np.ones([plays, MEMBERS])
    returns = np.zeros_like(weight)
    decisions = np.zeros_like(weight)
    unknown = np.zeros_like(weight)
    choices = np.tile(steps.action[0], [plays, MEMBERS, 1])
    for time in range(horizons.max()):
        is_live = (weight > _NEGLIGIBLE) & (time < horizons)
        if not is_live.any():
            break
        weight *= is_live
        choices[is_live] = evidence.choose(*model.states.split(states[is_live]))
        step = model.step(states, choices, generator)
        returns += weight * step.reward
        decisions += weight
        unknown += weight * step.is_unknown
        weight *= evidence.discount * (1 - step.ending)
        # A model may run away where the log tells it nothing. Such a play stands still, and counts as unknown.
        moves = is_live & (np.abs(step.state) < _LARGEST).all(axis=-1)
        states = np.where(moves[..., None], step.state, states)

    means = returns.mean(axis=0)
    logged_returns = _logged_returns(evidence)
    rewards = steps.reward.astype(np.float64)
    if steps.terminated.any():  # Then a decision also puts the rest of the episode at stake.
        typical_reward = np.sqrt(np.mean(np.square(rewards)))
        stake = max(np.ptp(rewards), np.ptp(logged_returns))
    else:
        typical_reward = rewards.std()
        stake = np.ptp(rewards)
    gain = means.mean() - logged_returns.mean()
    return Finding(
        mean=means.mean(),
        standard_error=means.std(ddof=1),
        freedom=MEMBERS - 1,
        doubt=_STEP_DOUBT * typical_reward * decisions.mean() + _GAIN_DOUBT * abs(gain),
        decisions=decisions.mean(),
        unsupported=unknown.mean(),
        unknown=unknown.mean(),
        stake=stake,
    )


def _logged_returns(evidence: Evidence) -> np.ndarray:
    steps = evidence.steps
    episode = evidence.episode_of_row
    times = np.arange(len(episode)) - np.flatnonzero(steps.first)[episode]
    counts = times < evidence.horizons[episode]
    return np.bincount(episode, counts * evidence.discount**times * steps.reward)
