"""The real steps and the time that ModelBasedPPG, at its defaults, needs for a score, beside Stable-Baselines3's SAC.

Its time includes compiling. With --offline it learns from 5,000 random steps of each task, and from no other.
"""

import json
import sys

from benchmarks import harness
from benchmarks.logs.envs import TASKS, mean_return, steps_to_score
from benchmarks.store import listed, record, rounded

PEER = "benchmarks.logs.peer_sac"


def measure(name, seed, offline):
    import tfrl

    task = TASKS[name]
    agent = tfrl.ModelBasedPPG(task.make, seed=seed)
    if not offline:
        return steps_to_score(task, agent.learn, agent.policy.act, task.budget)
    agent.preload(tfrl.collect(task.make, steps=5_000, seed=seed))
    agent.learn_offline()
    return {"return": mean_return(agent.policy.act, [task.make() for _ in range(task.episodes)])}


def to_score(runs, key):
    """The steps or the seconds of each run. Those of a run that was stopped short of the score are a lower bound."""
    return ", ".join(f"{'' if run['reached'] else 'over '}{run[key]:,}" for run in runs)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--offline", action="store_true")
    parser.add_argument("--peer-steps", type=int, default=18_000, help="where SAC gives up; 0 leaves it out")
    flags = parser.parse_args()
    for name in flags.tasks:
        ours = [harness.run("benchmarks.logs.few_steps", "measure", name, seed, flags.offline) for seed in flags.seeds]
        if flags.offline:
            returns = ", ".join(rounded(run["return"]) for run in ours)
            record("offline", {"Task": name}, {"Seeds": listed(flags.seeds), "Returns": returns})
            continue

        figures = {"Real steps": to_score(ours, "steps"), "Seconds": to_score(ours, "seconds")}
        if flags.peer_steps:
            theirs = [harness.run(PEER, name, seed, flags.peer_steps, python=flags.peer_python) for seed in flags.seeds]
            figures |= {"SAC's steps": to_score(theirs, "steps"), "Its seconds": to_score(theirs, "seconds")}
        record("few_steps", {"Task and score": f"{name}, {TASKS[name].score}"}, figures)


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        name, seed, offline = sys.argv[2:]
        print(json.dumps(measure(name, int(seed), offline == "True")))
    else:
        main()
