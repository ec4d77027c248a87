"""Tiny agents, and ways to compare and inspect runs."""

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl

TINY = {"rollout_length": 6, "hidden_sizes": (5,), "cg_iterations": 2, "value_epochs": 1}


def tiny_trpo(task, *, seed=0, network=None, strategy=None, **settings):
    several = isinstance(task, str | tfrl.envs.CompiledEnv) or callable(task)
    config = tfrl.TRPOConfig(**TINY | ({"num_envs": 3} if several else {}) | settings)
    return tfrl.TRPO(task, config, seed=seed, network=network, strategy=strategy)


def shared_state(agent):
    return {name: variable.numpy() for name, variable in agent._shared.items()}


def whole_state(agent):
    own = {
        f"{i}/{name}": each.numpy()
        for i, local in enumerate(agent._locals.values)
        for name, each in local.variables.items()
    }
    return shared_state(agent) | own


def assert_identical(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def logged_steps(run_dir, tag="steps_per_second"):
    events = EventAccumulator(str(run_dir), {"tensors": 0}, purge_orphaned_data=False).Reload()
    return [event.step for event in events.Tensors(tag)]


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
