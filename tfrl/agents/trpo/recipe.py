"""What TRPO's settings stand for when they are None. They follow the sizes of the spaces and the steps so far."""

import math

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.trpo.config import TRPOConfig
from tfrl.extend import Actions, Schedule, TaskSpec

# The KL of an action is the sum over its entries, so a larger action has a larger bound.
_BASE_KL = 0.016
_KL_PER_ENTRY = 0.008
_MOST_KL = 0.1
# Long steps find a skill, and short ones then keep it. The skill of a small action is found sooner.
_HALVING_STEPS_PER_ENTRY = 50_000
_MOST_HALVING_STEPS = 200_000
_LEAST_KL = 0.005

# The Fisher matrix is such a sum too. Past a few entries, more damping only slows the learning.
_DAMPING_PER_ENTRY = 0.1
_MOST_DAMPING = 0.4
# But the more choices share a branch's chances, the less each adds to it, and the sooner damping drowns the rare ones.
_MOST_FULLY_DAMPED_CHOICES = 4
_LEAST_DAMPING = 0.03

# The more entries are disturbed at once, the less each may be: the deviation is their number to this power.
_DEVIATION_EXPONENT = -0.6
_LEAST_FIRST_DEVIATION = 0.29

# Among several entries the deviation shrinks before the skill is learned. This much for all of them holds it up.
_FEWEST_ENTRIES_WITH_BONUS = 3
_TOTAL_BONUS = 0.03
_MOST_BONUS = 0.005
# It falls, or the deviation of an entry that does nothing would grow exponentially.
_BONUS_HALVING_STEPS = 1_000_000

# The more entries are drawn at each step, the sooner later draws drown the effect of one.
_LAMBDA_OF_NO_ENTRY = 1.15
_LAMBDA_PER_ENTRY = -0.05
_LEAST_LAMBDA = 0.7
_MOST_LAMBDA = 0.92
_LAMBDA_OF_ONE_CHOICE = 0.96

# A horizon is 1 / (1 - discount). The more entries are disturbed, the less can be foreseen: this over their number.
_HORIZON_TIMES_ENTRIES = 600
_LONGEST_SUITED_HORIZON = 200
_SHORTEST_HORIZON = 50
# With a longer view from the start, a body may settle for standing still.
_USUAL_HORIZON = 100
_STEPS_PER_STEP_OF_HORIZON = 300
# A short view finds a skill sooner, but would go on to trade a late failure for a little more reward now.
_STEPS_BEFORE_LATE_RISE = 400_000
_LONGEST_HORIZON = 500

# A critic of a few features keeps up with one fit. For very many, more fits are dear, and learn the batch by heart.
_FEATURES_WITH_SWEEPS = range(5, 129)
_SWEEPS = 4


def discount(config: TRPOConfig, actions: Actions, steps: Tensor) -> Tensor:
    """What a reward is worth one step earlier, in float64, after so many steps of the environments."""
    if config.discount is not None:
        return tf.constant(config.discount, tf.float64)
    # Branches soon become nearly certain, and then disturb little.
    shortest = _USUAL_HORIZON if actions.branches else _SHORTEST_HORIZON
    suited = min(max(_HORIZON_TIMES_ENTRIES / _entries(actions), shortest), _LONGEST_SUITED_HORIZON)
    first = min(suited, _USUAL_HORIZON)

    steps = tf.cast(steps, tf.float64)
    early_rise = tf.minimum(steps / _STEPS_PER_STEP_OF_HORIZON, suited)
    late_rise = first * steps / _STEPS_BEFORE_LATE_RISE
    horizon = tf.clip_by_value(tf.maximum(early_rise, late_rise), first, _LONGEST_HORIZON)
    return 1 - 1 / horizon


def value_sweeps(config: TRPOConfig, spec: TaskSpec) -> int:
    """How often the critic is fitted to a rollout before the policy's step."""
    if config.value_sweeps is not None:
        return config.value_sweeps
    features = sum(leaf.size for leaf in spec.observations.leaves)
    if features in _FEATURES_WITH_SWEEPS and not spec.recurrence:
        return _SWEEPS
    return 0


def entropy_bonus(config: TRPOConfig, actions: Actions, steps: Tensor) -> Tensor | None:
    """The entropy's weight after so many steps of the environments, if it has one."""
    if config.entropy_bonus is not None:
        return tf.constant(config.entropy_bonus, tf.float32) if config.entropy_bonus else None
    entries = _entries(actions)
    if actions.branches or entries < _FEWEST_ENTRIES_WITH_BONUS:
        return None
    start = min(_TOTAL_BONUS / entries, _MOST_BONUS)
    return Schedule("inverse", start, _BONUS_HALVING_STEPS)(steps)


def kl_bound(config: TRPOConfig, actions: Actions, steps: Tensor) -> Tensor:
    """The bound on a step of the policy, after so many steps of the environments."""
    entries = _entries(actions)
    start = config.max_kl or min(_BASE_KL + _KL_PER_ENTRY * entries, _MOST_KL)
    if config.max_kl or config.max_kl_half_life:
        return Schedule("exponential", start, config.max_kl_half_life)(steps)
    halving_steps = min(_HALVING_STEPS_PER_ENTRY * entries, _MOST_HALVING_STEPS)
    falling = Schedule("inverse", start, halving_steps)
    return tf.maximum(falling(steps), _LEAST_KL)


def cg_damping(config: TRPOConfig, actions: Actions) -> float:
    """What is added to the Fisher matrix's diagonal."""
    if config.cg_damping is not None:
        return config.cg_damping
    if actions.continuous:
        return min(_DAMPING_PER_ENTRY * actions.continuous.size, _MOST_DAMPING)
    assert actions.branches
    share = min(_MOST_FULLY_DAMPED_CHOICES / actions.branches.widest, 1)
    return max(_DAMPING_PER_ENTRY * share, _LEAST_DAMPING)


def initial_log_std(config: TRPOConfig, actions: Actions) -> float:
    """That of a new actor. Without continuous entries it is not used."""
    if config.initial_log_std is not None:
        return config.initial_log_std
    if not actions.continuous:
        return 0.0
    deviation = actions.continuous.size**_DEVIATION_EXPONENT
    return math.log(max(deviation, _LEAST_FIRST_DEVIATION))


def gae_lambda(config: TRPOConfig, actions: Actions) -> float:
    """How far advantages rely on real rewards."""
    if config.gae_lambda is not None:
        return config.gae_lambda
    if actions.branches and _entries(actions) == 1:
        return _LAMBDA_OF_ONE_CHOICE
    suited = _LAMBDA_OF_NO_ENTRY + _LAMBDA_PER_ENTRY * _entries(actions)
    return min(max(suited, _LEAST_LAMBDA), _MOST_LAMBDA)


def _entries(actions: Actions) -> int:
    count = 0
    if actions.continuous:
        count += actions.continuous.size
    if actions.branches:
        count += len(actions.branches.sizes)
    return count
