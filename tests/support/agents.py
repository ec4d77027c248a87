"""Tiny agents, and ways to compare and inspect runs."""

import runpy
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl
from tfrl.core.graph.functions import graph_function
from tfrl.math.seeds import make_seed

BUILT_IN = ("trpo", "bdq", "nfsp", "ppg")
AGENTS = (*BUILT_IN, "model_based_ppg", "ppo")
TINY = {"rollout_length": 6, "hidden_sizes": (5,), "cg_iterations": 2, "value_epochs": 1}


def tiny_trpo(task, *, seed=0, network=None, strategy=None, **settings):
    several = isinstance(task, str | tfrl.envs.CompiledEnv) or callable(task)
    config = tfrl.TRPOConfig(**TINY | ({"num_envs": 3} if several else {}) | settings)
    return tfrl.TRPO(task, config, seed=seed, network=network, strategy=strategy)


def tiny_ppo(task, *, seed=0, network=None, strategy=None, **settings):
    """The agent of examples/ppo.py, which stands for every agent that is written on the kit."""
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/ppo.py"))
    config = example["PPOConfig"](**{"num_envs": 3, "rollout_length": 6, "hidden_sizes": (5,), "epochs": 2} | settings)
    return example["PPO"](task, config, seed=seed, network=network, strategy=strategy)


def tiny_bdq(task, *, network=None, strategy=None, **settings):
    sizes = {"trunk_sizes": (4,), "head_sizes": (), "batch_size": 4, "memory_capacity": 1000, "learning_starts": 0}
    config = tfrl.BDQConfig(**sizes | {"updates_per_step": 1 / 64} | settings)
    return tfrl.BDQ(task, config, network=network, strategy=strategy)


def tiny_model_based(task, *, seed=0, strategy=None, **settings):
    sizes = {"rollout_length": 10, "window": 2, "batch_size": 4, "hidden_sizes": (5,), "model_sizes": (4,)}
    rates = {"memory_capacity": 500, "random_steps": 10, "updates_per_step": 0.5}
    config = tfrl.ModelBasedPPGConfig(**sizes | rates | settings)
    return tfrl.ModelBasedPPG(task, config, seed=seed, strategy=strategy)


def collect_once(agent):
    """A round's data and report from an agent on a compiled task."""
    engine = agent._engine
    return graph_function(lambda: engine.collect(engine.local.values[0], lambda: make_seed(0))(), xla=True)()


def update_once(agent, parts, report, *, xla=False):
    """The metrics of an update on one part of the data for each replica."""
    engine = agent._engine
    with engine.replicas.scope():
        data = engine.replicas.distribute(parts)
        metrics = graph_function(lambda: engine.update(data, report, make_seed(0)), xla=xla)()
    return {name: as_number(each) for name, each in metrics.items()}


def as_number(metric):
    total, count = (*tf.nest.flatten(metric), 1)[:2]
    return float(total) / (float(count) or np.nan)


def halves(steps):
    """A rollout of four environments as two of two."""
    return [tf.nest.map_structure(lambda each, at=at: each[:, at : at + 2], steps) for at in (0, 2)]


def shared_state(agent):
    return {name: variable.numpy() for name, variable in agent._engine.shared.items()}


def whole_state(agent):
    own = {
        f"{i}/{name}": each.numpy()
        for i, local in enumerate(agent._engine.local.values)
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


def tiny_agent(name, *, seed=0, strategy=None, **settings):
    """An agent with as many kinds of state as it can have."""
    if name == "trpo":
        return tiny_trpo("CartPole-v1", seed=seed, strategy=strategy, adaptive_kl=True, **settings)
    if name == "ppo":
        return tiny_ppo("Pendulum-v1", seed=seed, strategy=strategy, **settings)
    if name == "model_based_ppg":
        return tiny_model_based("Pendulum-v1", seed=seed, strategy=strategy, **settings)
    if name == "bdq":
        sizes = {"num_envs": 2, "rollout_length": 70, "memory_capacity": 300, "trunk_sizes": (5,), "head_sizes": (3,)}
        rates = {"batch_size": 8, "learning_starts": 20, "updates_per_step": 0.05, "target_period": 4}
        extras = {"prioritized": True, "normalize_rewards": True, "exploration": "OrnsteinUhlenbeckNoise"}
        return tfrl.BDQ(
            tfrl.envs.Pendulum(), tfrl.BDQConfig(**sizes | rates | extras | settings), seed=seed, strategy=strategy
        )
    if name == "nfsp":
        sizes = {"num_envs": 64, "hidden_sizes": (5,), "memory_capacity": 300, "reservoir_capacity": 40}
        rates = {"learning_starts": 8, "average_learning_starts": 8, "batch_size": 8, "average_batch_size": 8}
        extras = {"anticipation": 0.5, "average_updates_per_step": 1 / 32, "exploitability_period": 0}
        extras |= {"updates_per_step": 1 / 64}
        return tfrl.NFSP(
            tfrl.games.KuhnPoker(), tfrl.NFSPConfig(**sizes | rates | extras | settings), seed=seed, strategy=strategy
        )
    assert name == "ppg", name
    rates = {"method": tfrl.ppg.Euler(step=0.5), "batch_size": 4, "hidden_sizes": (5,), "learning_rate_half_life": 3}
    return tfrl.PPG(tfrl.problems.DifferentialDrive(), tfrl.PPGConfig(**rates | settings), seed=seed, strategy=strategy)


def iterate(agent, count, **options):
    """Runs so many iterations, and returns their metrics."""
    left = iter(range(count, 0, -1))
    return agent.learn(10**12, callbacks=[lambda *_: next(left) == 1], **options)
