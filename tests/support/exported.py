"""A policy of each kind that a file has to hold, and inputs on which to compare the two."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfrl
from support.agents import tiny_agent, tiny_bdq, tiny_trpo
from support.tasks import ORDER, ORDER_MASK, Sampler
from tfrl.core.spaces.nests import values_of

BOX = spaces.Box(-1, 1, (3,))
NESTED = spaces.Dict(
    image=spaces.Box(0, 255, (8, 9, 3), np.uint8),
    parts=spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2), BOX]),
)
ROWS = 7


def plant(**options):
    starts = lambda count, _: tf.ones([count, 2], tf.float64)  # noqa: E731
    bounds = ([-1.0, 0.0], [2.0, np.inf])
    return tfrl.ControlProblem(
        lambda t, x, u: u, lambda t, x, u: x[:, 0], starts, 1.0, 2, action_bounds=bounds, dtype="float64", **options
    )


AGENTS = {
    "gaussian": lambda: tiny_trpo(Sampler(BOX, spaces.Box(15, 25, (2, 2))), activation="elu"),
    "nested": lambda: tiny_trpo(Sampler(NESTED, spaces.MultiDiscrete([2, 3], start=[-2, 1]), mask=[1, 1, 0, 1, 1])),
    "recurrent mixed": lambda: tiny_trpo(Sampler(BOX, ORDER, mask=ORDER_MASK), recurrent_size=4),
    "binary": lambda: tiny_trpo(Sampler(spaces.Discrete(4), spaces.MultiBinary(3))),
    "bins": lambda: tiny_bdq(Sampler(BOX, BOX), bins=9, bin_smoothing=0.3, residual_trunk=True),
    "recurrent mixed values": lambda: tiny_bdq(Sampler(NESTED, ORDER, mask=ORDER_MASK), recurrent_size=4),
    "discrete values": lambda: tiny_bdq(Sampler(BOX, spaces.Discrete(3, start=2), mask=[1, 0, 1])),
    "game": lambda: tiny_agent("nfsp", share_networks=False),
    "problem": lambda: tiny_agent("ppg"),
    "float64": lambda: tfrl.PPG(plant(angles=[0]), tfrl.PPGConfig(observe_time=True)),
    "learned": lambda: tfrl.ModelBasedPPG("Pendulum-v1"),
}


def opinionated(name):
    policy = AGENTS[name]().policy
    rng = np.random.default_rng(0)
    for weight in policy.model.trainable_variables:
        weight.assign(weight.numpy() + rng.normal(0, 0.5 / np.prod(weight.shape[:-1]) ** 0.5, weight.shape))
    return policy


def case(policy):
    """Random inputs of an export, and the outputs that the live policy says it must give."""
    interface, rng = policy.interface, np.random.default_rng(0)
    inputs = {}
    for leaf in interface.observations.leaves:
        leaf.space.seed(0)
        inputs[leaf.name] = np.array([leaf.space.sample() for _ in range(ROWS)], leaf.dtype)
    observation = interface.observations.join(list(inputs.values()))
    options = {}
    if interface.masked:
        branches = [
            rng.permuted(np.tile(np.arange(n) < n - 1, (ROWS, 1)), axis=1) for n in interface.actions.mask_sizes
        ]
        options["action_mask"] = np.concatenate(branches, axis=1)
        options["action_mask"][0] = True
    if interface.players:
        options["player"] = rng.integers(2, size=ROWS, dtype=np.int32)
    state = rng.normal(size=(ROWS, interface.state_size)).astype("f")
    action, following = policy.step(observation, state, **options)
    expected = dict(zip(interface.actions.names, values_of(policy.action_space, action), strict=True))
    if interface.players:
        expected = {"probabilities": policy.probabilities(observation, **options)}
    if interface.state_size:
        inputs["state"], expected["state"] = state, following
    return inputs | options, expected | {"valid": np.ones(ROWS)}
