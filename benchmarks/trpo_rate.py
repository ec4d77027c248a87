"""TRPO's warm steps a second with the given settings. With TF_CONFIG it is one worker. The last line is JSON."""

import argparse
import json
import os
import resource
import sys
import time

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task", help="a Gymnasium id, or a class in tfrl.envs")
parser.add_argument("steps", type=int)
parser.add_argument("settings", type=json.loads)
parser.add_argument("--until", type=float, help="only train until this mean return, and print the steps that it took")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

strategy = tfrl.multi_worker_strategy() if "TF_CONFIG" in os.environ else None
task = getattr(tfrl.envs, arguments.task, arguments.task)
with tfrl.TRPO(task, tfrl.TRPOConfig(**arguments.settings), seed=arguments.seed, strategy=strategy) as agent:
    if arguments.until is not None:
        agent.learn(arguments.steps, callbacks=[lambda _, metrics: metrics["episode_return"] >= arguments.until])
        print(json.dumps({"steps": agent.steps}))
        sys.exit()
    agent.learn(1)
    agent.learn(agent.steps + 1)
    before, started = agent.steps, time.perf_counter()
    agent.learn(before + arguments.steps)
    rate = (agent.steps - before) / (time.perf_counter() - started)

observation = agent.policy.observation_space.sample()
agent.policy.act(observation)
started = time.perf_counter()
for _ in range(2000):
    agent.policy.act(observation)
calls = 2000 / (time.perf_counter() - started)
print(
    json.dumps({"rate": rate, "calls": calls, "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024})
)
