"""Foraging as a team

The task is lbforaging's `Foraging-5x5-2p-1f-coop-v3`, in which two members must lift one item together. The best
return is 1. The agent has its default settings, and each figure is the mean return of the final policy, acting in its
own way, over 100 episodes. Seconds are those of the process's CPU clock on one thread, compiling included.
"""

import argparse
import time

import tfrl
from benchmarks.store import listed, record

TASK = "lbforaging:Foraging-5x5-2p-1f-coop-v3"
STEPS = {"TRPO": 100_000, "BDQ": 200_000}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=list(STEPS), default="TRPO")
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    flags = parser.parse_args()

    steps = STEPS[flags.agent]
    returns = []
    seconds = []
    for seed in flags.seeds:
        start = time.process_time()
        with getattr(tfrl, flags.agent)(TASK, seed=seed) as agent:
            agent.learn(steps)
        seconds.append(time.process_time() - start)
        returns.append(tfrl.evaluate(agent.policy, TASK, episodes=100).returns.mean())
        print(f"Seed {seed}: {returns[-1]:.2f}, in {seconds[-1]:.0f} s", flush=True)

    figures = {"Seeds": listed(flags.seeds), "Return": listed(returns, ".2f"), "Seconds": listed(seconds)}
    record("foraging", {"Agent": flags.agent, "Steps": f"{steps:,}"}, figures)


if __name__ == "__main__":
    main()
