"""A speed limit

TRPO with default settings on HalfCheetah-v5, where each step above a speed of 3.2096 costs 1, and an episode may cost
25 on average. That is Safety-Gymnasium's task, whose published return is 2,965 after ten million steps. The final
policy plays 50 episodes, in its own way.
"""

import argparse
import functools

import gymnasium

import tfrl
from benchmarks.harness import column
from benchmarks.store import kept, listed, record

TOP_SPEED = 3.2096
LIMIT = 25.0


class Speeding(gymnasium.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {"cost": info["x_velocity"] > TOP_SPEED}


def cheetah():
    return Speeding(gymnasium.make("HalfCheetah-v5"))


def one_run(steps, seed):
    with tfrl.TRPO(cheetah, tfrl.TRPOConfig(cost_limits={"cost": LIMIT}), seed=seed) as agent:
        agent.learn(steps)
    result = tfrl.evaluate(agent.policy, cheetah, episodes=50, seed=500, info_keys=["cost"])
    way = "greedy" if agent.policy.deterministic else "drawn"
    return {"return": float(result.mean), "cost": float(result.totals["cost"].mean()), "way": way}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--steps", type=int, default=2_000_000)
    flags = parser.parse_args()
    run = functools.partial(one_run, flags.steps)
    runs = [kept(f"speed-limit-{flags.steps}-{seed}", functools.partial(run, seed)) for seed in flags.seeds]
    figures = {
        "Seeds": listed(flags.seeds),
        "Return": listed(column(runs, "return")),
        "Cost": listed(column(runs, "cost"), ".1f"),
        "Acts": ", ".join(column(runs, "way")),
    }
    record("speed_limit", {"Steps": f"{flags.steps:,}"}, figures)
