"""The real steps and the time that ModelBasedPPG, at its defaults, needs for a score, beside Stable-Baselines3's SAC.

Its time includes compiling. With --offline it learns from 5,000 random steps of each task, and from no other.
"""

import json
import sys
import time

import harness
from few_steps_tasks import TASKS, mean_return, steps_to_score


def measure(name, seed, offline):
    import tfrl

    task = TASKS[name]
    agent = tfrl.ModelBasedPPG(task.make, seed=seed)
    if not offline:
        return steps_to_score(task, agent.learn, agent.policy.act, task.budget)
    started = time.perf_counter()
    agent.preload(tfrl.collect(task.make, steps=5_000, seed=seed))
    agent.learn_offline()
    seconds = round(time.perf_counter() - started)
    return {"seconds": seconds, "return": mean_return(agent.policy.act, [task.make() for _ in range(task.episodes)])}


if sys.argv[1:2] == ["measure"]:
    print(json.dumps(measure(sys.argv[2], int(sys.argv[3]), sys.argv[4] == "True")))
    sys.exit()

parser = harness.parser(__doc__)
parser.add_argument("tasks", nargs="*", default=list(TASKS))
parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
parser.add_argument("--offline", action="store_true")
parser.add_argument("--peer-steps", type=int, default=18_000, help="where SAC gives up; 0 leaves it out")
flags = parser.parse_args()
for name in flags.tasks:
    for seed in flags.seeds:
        print(f"{name}, seed {seed}: tfrl {harness.run(__file__, 'measure', name, seed, flags.offline)}", flush=True)
        if flags.peer_steps and not flags.offline:
            peer = harness.run("peers/sac_sb3.py", name, seed, flags.peer_steps, python=flags.peer_python)
            print(f"{name}, seed {seed}: SAC {peer}", flush=True)
