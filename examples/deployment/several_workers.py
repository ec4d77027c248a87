"""Train in two worker processes on 127.0.0.1. On several hosts, run this script on each with its own TF_CONFIG.

TensorFlow's cluster ports listen on every interface, without authentication.
"""

import argparse
import json
import os
import socket
import subprocess
import sys

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100_000)
steps = parser.parse_args().steps


def start_workers():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or the first worker would claim all GPU memory.
    workers = [subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"TF_CONFIG": each}) for each in configs]
    sys.exit(max(abs(worker.wait()) for worker in workers))


def work():
    strategy = tfrl.multi_worker_strategy()
    config = tfrl.TRPOConfig(num_envs=8, value_batch_size=1024)  # Both are for each worker.
    with tfrl.TRPO("CartPole-v1", config, strategy=strategy) as agent:
        agent.learn(steps, run_dir="runs/several-workers")
    agent.policy.export("exports/several-workers")  # Only the chief writes it.
    if strategy.cluster_resolver.task_id == 0:
        print(tfrl.evaluate(agent.policy, "CartPole-v1", episodes=10, seed=0))


if "TF_CONFIG" in os.environ:
    work()
else:
    start_workers()
