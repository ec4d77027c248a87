"""Control loops

PPG's controllers with default settings, each trained in a fresh process and scored in a NumPy loop that does not use
tfrl. Times are those of the process's CPU clock on one thread, from launch; compiling is the first update.

The four tanks are scored on 500 plants. The offset is the largest error from 3,500 to 4,000 s without noise. The
reactor is that of examples/control/loop_reactor.py, on 1,000 scenarios, and a runaway passes 370 K. do-mpc knows its
whole state and its rate constant, looks 30 samples ahead, and has no set point to keep. It plays only the first
scenarios, and costs are those of these.
"""

import argparse
import json
import runpy
import time

import numpy as np

import tfrl
from benchmarks import harness
from benchmarks.control import four_tanks, stirred_tank
from benchmarks.control.tanks_loop import stepping, tanks_loop
from benchmarks.harness import column
from benchmarks.store import ROOT, listed, record

STEPS = 1000
PEER_SCENARIOS = 10
OFFSET = 0.02
JOBS = ["tanks:pi", "tanks:network", "tanks:pid", "reactor:mpc", "reactor:network", "reactor:pid"]


def tanks_scores(new_controller):
    cost, offset = four_tanks.score(new_controller)
    return {"cost": cost, "without_offset": np.mean(offset < OFFSET)}


def reactor_scores(costs, hottest):
    return {
        "cost": np.mean(costs[:PEER_SCENARIOS]),
        "violation": np.max(hottest) - stirred_tank.LIMIT,
        "runaways": int(np.sum(~(np.array(hottest) < stirred_tank.RUNAWAY))),
        "scenarios": len(costs),
    }


def train_and_score(plant, controller, seed):
    reactor = runpy.run_path(str(ROOT / "examples/control/loop_reactor.py"))["reactor"]
    loop = tanks_loop() if plant == "tanks" else reactor()
    agent = tfrl.PPG(loop, tfrl.PPGConfig(controller=controller), seed=seed)
    built = time.process_time()
    agent.learn(1)
    compiled = time.process_time()
    agent.learn(STEPS)
    times = {"compiling": compiled - built, "seconds": time.process_time()}
    if plant == "tanks":
        return times | tanks_scores(lambda plants: stepping(agent.policy, len(plants["x0"])))

    step = stepping(agent.policy, 1000)
    set_point = np.full([1000, 1], stirred_tank.SET_POINT)
    played = stirred_tank.play(
        lambda x, y, u: step(y[:, None], set_point, u[:, None])[:, 0], *stirred_tank.scenarios(1000)
    )
    return times | reactor_scores(*played)


def measure(plant, controller, flags):
    if controller == "pi":
        return "Two tuned PI loops", [tanks_scores(four_tanks.tuned_pi_loops())]
    if controller == "mpc":
        peer = harness.run("benchmarks.control.peer_do_mpc", PEER_SCENARIOS, python=flags.peer_python)
        return "do-mpc", [reactor_scores(peer["costs"], peer["hottest"])]
    runs = [harness.run("benchmarks.control.loops", f"{plant}:{controller}", "--one", seed) for seed in flags.seeds]
    noun = "seeds" if len(flags.seeds) > 1 else "seed"
    return f'`"{controller}"`, {STEPS:,} updates, {noun} {listed(flags.seeds)}', runs


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    for job in flags.jobs:
        plant, controller = job.split(":")
        if flags.one is not None:
            print(json.dumps(train_and_score(plant, controller, flags.one)))
            continue
        label, runs = measure(plant, controller, flags)
        times = {"Training, s": "", "Of that compiling, s": ""}
        if "seconds" in runs[0]:
            times = dict(zip(times, [listed(column(runs, name)) for name in ("seconds", "compiling")], strict=True))
        if plant == "tanks":
            figures = {
                "Mean cost": listed(column(runs, "cost"), ".1f"),
                f"Offset under {OFFSET} cm": listed(column(runs, "without_offset"), ".1%"),
            }
            record("loop_tanks", {"Four tanks": label}, figures | times)
        else:
            figures = {
                f"Mean cost of the first {PEER_SCENARIOS}, millions": listed(
                    np.divide(column(runs, "cost"), 1e6), ".2f"
                ),
                "Worst violation, K": listed(column(runs, "violation"), ".2f"),
                "Runaways": f"{listed(column(runs, 'runaways'))} of {runs[0]['scenarios']:,}",
            }
            record("loop_reactor", {"Reactor": label}, figures | times)


if __name__ == "__main__":
    main()
