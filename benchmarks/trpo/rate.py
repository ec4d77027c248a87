"""TRPO's warm steps a second with the given settings. With TF_CONFIG it is one worker. The last line is JSON."""

import argparse
import collections
import json
import math
import os
import statistics
import time

import gymnasium

import tfrl

POOL = "envpool:"
latest = collections.deque(maxlen=16)


def timed(count, work):
    started = time.perf_counter()
    work()
    return count / (time.perf_counter() - started)


def task_of(name):
    if flags.until is not None:
        return lambda: recorded(name)
    if not name.startswith(POOL):
        return getattr(tfrl.envs, name, name)
    import envpool

    return envpool.make_gymnasium(name.removeprefix(POOL), num_envs=config.num_envs, num_threads=1, seed=0)


def bare_rate(name, steps=10_000):
    """The steps a second of one environment, with actions that were drawn beforehand."""
    with gymnasium.make(name) as env:
        env.reset(seed=0)
        actions = [env.action_space.sample() for _ in range(steps)]
        return timed(steps, lambda: [any(env.step(each)[2:4]) and env.reset() for each in actions])


def rates(agent):
    agent.learn(1)
    size = agent.steps
    agent.learn(2 * size)
    steps = size * math.ceil(flags.steps / size)
    return {"rate": timed(steps, lambda: agent.learn(agent.steps + steps))}


def call_rate(policy):
    observation = policy.observation_space.sample()
    policy.act(observation)
    return timed(2000, lambda: [policy.act(observation) for _ in range(2000)])


def recorded(name):
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(name))
    env.return_queue = latest
    return env


def reach(agent):
    """Trains until the latest 16 episodes have a mean return of the goal."""

    def reached(*_):
        return len(latest) == latest.maxlen and statistics.fmean(latest) >= flags.until

    agent.learn(flags.steps, callbacks=[reached])
    return {"steps": agent.steps, "reached": reached()}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task", help=f"a Gymnasium id, the same after {POOL}, or a class in tfrl.envs")
parser.add_argument("steps", type=int)
parser.add_argument("settings", type=json.loads)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--calls", action="store_true", help="also time single actions")
parser.add_argument("--bare", action="store_true", help="also time the simulator alone")
instead = parser.add_mutually_exclusive_group()
instead.add_argument("--until", type=float, help="only train until this mean return, and print the steps that it took")
instead.add_argument("--score", action="store_true", help="only train, and print the final policy's mean return")
flags = parser.parse_args()

config = tfrl.TRPOConfig.from_dict(flags.settings)
strategy = tfrl.multi_worker_strategy() if "TF_CONFIG" in os.environ else None
with tfrl.TRPO(task_of(flags.task), config, seed=flags.seed, strategy=strategy) as agent:
    if flags.score:
        agent.learn(flags.steps)
        result = {"score": tfrl.evaluate(agent.policy, flags.task, episodes=20, seed=500).mean}
    else:
        result = rates(agent) if flags.until is None else reach(agent)
if flags.bare:
    result["bare"] = bare_rate(flags.task)
if flags.calls:
    result["calls"] = call_rate(agent.policy)
print(json.dumps(result))
