"""Scheduling a set of jobs

The task is that of examples/environments/job_queue.py: one machine, and 5 to 20 jobs whose weights and durations are
uniform on [0.1, 1]. The agent has its default settings. Each figure is the final policy's weighted completion time
above that of Smith's rule, which is optimal, on the same 100 episodes. The policy acts in its own way. It trains with
`most=20`, and `start_from` gives its weights to an agent with `most=50`, which does not train.
Seconds are those of the process's CPU clock on one thread, compiling included.
"""

import argparse
import functools
import tempfile
import time

import tfrl
from benchmarks.store import listed, record
from examples.environments.job_queue import Jobs, excess_cost

EPISODES = 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=["TRPO", "BDQ"], default="TRPO")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    flags = parser.parse_args()

    agent_class = getattr(tfrl, flags.agent)
    small = []
    large = []
    seconds = []
    for seed in flags.seeds:
        start = time.process_time()
        agent = agent_class(functools.partial(Jobs, limit=20), seed=seed)
        agent.learn(flags.steps)
        seconds.append(time.process_time() - start)
        roomier = agent_class(Jobs)
        with tempfile.TemporaryDirectory() as folder:
            agent.save(f"{folder}/trained")
            roomier.start_from(f"{folder}/trained")
        small.append(excess_cost(agent.policy, Jobs(limit=20), EPISODES))
        large.append(excess_cost(roomier.policy, Jobs(50, 50), EPISODES))
        print(f"Seed {seed}: {small[-1]:.2f}% and {large[-1]:.2f}%, in {seconds[-1]:.0f} s", flush=True)

    figures = {
        "Seeds": listed(flags.seeds),
        "5 to 20 jobs, % above": listed(small, ".2f"),
        "50 jobs, % above": listed(large, ".2f"),
        "Seconds": listed(seconds),
    }
    record("scheduling", {"Agent": flags.agent, "Steps": f"{flags.steps:,}"}, figures)


if __name__ == "__main__":
    main()
