"""How time and memory grow with the work: each case at its usual size and at ten times that, and over a long run."""

import json
import resource
import sys
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.store import record

#: The agent, the setting that grows, its usual size, and the other settings.
CASES = [
    ("TRPO", "num_envs", 16, {"rollout_length": 128}),
    ("BDQ", "bins", 33, {"learning_starts": 0}),
    ("BDQ", "memory_capacity", 1_000_000, {"learning_starts": 0}),
    ("NFSP", "num_envs", 256, {"exploitability_period": 0}),
    ("PPG", "batch_size", 32, {}),
]
LONG_RUNS = {
    "TRPO": {"rollout_length": 4},
    "BDQ": {"updates_per_step": 1 / 64, "memory_capacity": 1000},
    "NFSP": {"exploitability_period": 0, "memory_capacity": 1000, "reservoir_capacity": 1000},
    "PPG": {"hidden_sizes": [8], "batch_size": 2},
}


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def measure(name, settings, iterations):
    import tfrl

    tasks = {"NFSP": tfrl.games.LeducPoker, "PPG": tfrl.problems.Pendulum}
    before = resident_megabytes()
    agent_class = getattr(tfrl, name)
    task = tasks.get(name, tfrl.envs.Pendulum)()
    agent = agent_class(task, agent_class.config_class(**settings))
    for _ in range(8):
        agent.learn(agent.steps + 1)
    per_iteration = agent.steps // 8
    warm = resident_megabytes()
    started = time.process_time()
    agent.learn(agent.steps + iterations * per_iteration)
    milliseconds = 1000 * (time.process_time() - started) / iterations
    return {"ms": milliseconds, "mb": warm - before, "growth": resident_megabytes() - warm}


def in_a_new_process(name, settings, iterations):
    return harness.run("benchmarks.system.growth", "measure", json.dumps([name, settings, iterations]))


def sizes():
    for name, setting, size, others in CASES:
        usual = in_a_new_process(name, others | {setting: size}, 10)
        large = in_a_new_process(name, others | {setting: 10 * size}, 10)
        figures = {
            "Size": f"{size:,}; {10 * size:,}",
            "Milliseconds an iteration": f"{usual['ms']:.0f}; {large['ms']:.0f}",
            "Megabytes": f"{usual['mb']:.0f}; {large['mb']:.0f}",
        }
        record("growth", {"Setting": f"{name}'s `{setting}`"}, figures)


def long_runs():
    for name, settings in LONG_RUNS.items():
        growth = in_a_new_process(name, settings, 3000)["growth"]
        record("long_runs", {"Agent": name}, {"Megabytes gained in 3,000 iterations": f"{growth:.1f}"})


def trees():
    import tfrl.games

    for players in (4, 5):
        started = time.process_time()
        game = tfrl.games.KuhnPoker(players)
        building = time.process_time() - started
        policy = tfrl.NFSP(game).policy
        tfrl.exploitability(policy, game)
        started = time.process_time()
        tfrl.exploitability(policy, game)
        measuring = time.process_time() - started
        figures = {"Seconds to enumerate": f"{building:.2f}", "Seconds for an exploitability": f"{measuring:.3f}"}
        record("game_trees", {"States": f"{len(game.tree.parent):,}"}, figures)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["measure", job]:
            print(json.dumps(measure(*json.loads(job))))
        case ["trees"]:
            trees()
        case []:
            sizes()
            long_runs()
            trees()
        case _:
            sys.exit(f"{__doc__}\nWith `trees`, it measures only those of games.")
