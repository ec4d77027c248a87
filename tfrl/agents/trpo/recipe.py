"""What TRPO's settings stand for when they are None. They follow the size of the action and the steps so far."""

import math

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.trpo.config import TRPOConfig
from tfrl.extend import Actions, Schedule

# The KL of an action is the sum over its entries, so a larger action has a larger bound.
_BASE_KL = 0.016
_KL_PER_ENTRY = 0.008
# Long steps find a skill, and short ones then keep it. The skill of a small action is found sooner.
_HALVING_STEPS_PER_ENTRY = 50_000
_MOST_HALVING_STEPS = 200_000
_LEAST_KL = 0.005

# The more entries are disturbed at once, the less each may be: the deviation is their number to this power.
_DEVIATION_EXPONENT = -0.4

# The more entries are drawn at each step, the sooner later draws drown the effect of one.
_LAMBDA_OF_NO_ENTRY = 0.98
_LAMBDA_PER_ENTRY = -0.015
_LEAST_LAMBDA = 0.85
_MOST_LAMBDA = 0.92


def kl_bound(config: TRPOConfig, actions: Actions, steps: Tensor) -> Tensor:
    """The bound on a step of the policy, after so many steps of the environments."""
    entries = _entries(actions)
    start = config.max_kl or _BASE_KL + _KL_PER_ENTRY * entries
    if config.max_kl or config.max_kl_half_life:
        return Schedule("exponential", start, config.max_kl_half_life)(steps)
    halving_steps = min(_HALVING_STEPS_PER_ENTRY * entries, _MOST_HALVING_STEPS)
    falling = Schedule("inverse", start, halving_steps)
    return tf.maximum(falling(steps), _LEAST_KL)


def initial_log_std(config: TRPOConfig, actions: Actions) -> float:
    """That of a new actor. Without continuous entries it is not used."""
    if config.initial_log_std is not None:
        return config.initial_log_std
    if not actions.continuous:
        return 0.0
    return _DEVIATION_EXPONENT * math.log(actions.continuous.size)


def gae_lambda(config: TRPOConfig, actions: Actions) -> float:
    """How far advantages rely on real rewards."""
    if config.gae_lambda is not None:
        return config.gae_lambda
    suited = _LAMBDA_OF_NO_ENTRY + _LAMBDA_PER_ENTRY * _entries(actions)
    return min(max(suited, _LEAST_LAMBDA), _MOST_LAMBDA)


def _entries(actions: Actions) -> int:
    count = 0
    if actions.continuous:
        count += actions.continuous.size
    if actions.branches:
        count += len(actions.branches.sizes)
    return count
