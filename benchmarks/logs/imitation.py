"""Trains a TRPO teacher, copies 20 of its episodes into a new agent, and goes on training that.

Each figure is the mean return of 20 episodes. `--teacher` takes an export in place of the training.
"""

import argparse

import tfrl
from benchmarks.store import listed, record
from tfrl.extend.config import presets

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("agent", choices=["TRPO", "BDQ"])
parser.add_argument("task")
parser.add_argument("--teacher")
parser.add_argument("--steps", type=int, default=100_000, help="of training after the copy, scored five times")
parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
flags = parser.parse_args()


def score(policy):
    return tfrl.evaluate(policy, flags.task, seed=10_000)


if flags.teacher:
    teacher = tfrl.load_policy(flags.teacher)
else:
    with tfrl.TRPO(flags.task, tfrl.TRPOConfig.preset(flags.task)) as trained:
        trained.learn(presets(tfrl.TRPOConfig)[flags.task]["steps"])
    teacher = trained.policy
taught = score(teacher)

agent_class = getattr(tfrl, flags.agent)
config_class = agent_class.config_class
config = config_class.preset(flags.task) if flags.task in presets(config_class) else config_class()
copies = []
lowest = []
for seed in flags.seeds:
    with agent_class(flags.task, config, seed=seed) as agent:
        agent.imitate(tfrl.collect(flags.task, teacher, int(taught.lengths.sum()), seed))
        copies.append(score(agent.policy).mean)
        afterwards = []
        for part in range(1, 6):
            agent.learn(flags.steps * part // 5)
            afterwards.append(score(agent.policy).mean)
        lowest.append(min(afterwards))

figures = {
    "The teacher": f"{taught.mean:,.0f}",
    "The copies": listed(copies),
    "The lowest score afterwards": listed(lowest),
    "In so many steps": f"{flags.steps:,}",
}
record("imitation", {"Agent and task": f"{flags.agent}, {flags.task}"}, figures)
