"""Bit flipping

BDQ at its defaults, beside Stable-Baselines3's DQN with HER at the settings of that library's own test, on 15 bits with
random goals. Each trains until its greedy policy reaches 95% of 500 new goals, which is checked every 2,048 steps.
"Success" is that last policy's on 500 others. Seconds are those of the process's CPU clock on one thread. They include
building and compiling, but neither imports nor checks. A run that was stopped short is marked "over".
"""

import json
import sys

from benchmarks import harness
from benchmarks.goals.envs import BitFlipping, time_to_success
from benchmarks.store import listed, record


def measure(seed, budget):
    from tfrl import BDQ

    return time_to_success(
        lambda: BDQ(BitFlipping, seed=seed), BDQ.learn, lambda agent, seen: agent.policy.act(seen), budget
    )


def to_success(runs, key):
    return ", ".join(f"{'' if run['reached'] else 'over '}{run[key]:,}" for run in runs)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("agents", nargs="*", default=["bdq", "sb3"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--seconds", type=int, default=600, help="where a run gives up")
    flags = parser.parse_args()
    programs = {
        "bdq": ("BDQ", sys.executable, ["benchmarks.goals.bit_flipping", "measure"]),
        "sb3": ("Stable-Baselines3's DQN with HER", flags.peer_python, ["benchmarks.goals.peer_sb3"]),
    }
    for agent in flags.agents:
        name, python, command = programs[agent]
        runs = [harness.run(*command, seed, flags.seconds, python=python) for seed in flags.seeds]
        figures = {
            "Seeds": listed(flags.seeds),
            "Steps": to_success(runs, "steps"),
            "Seconds": to_success(runs, "seconds"),
            "Success": listed(harness.column(runs, "success"), ".1%"),
        }
        record("bit_flipping", {"Agent": name}, figures)


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        print(json.dumps(measure(*map(int, sys.argv[2:]))))
    else:
        main()
