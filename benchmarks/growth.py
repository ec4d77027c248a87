"""How time and memory grow with the work: each case at its usual size and at ten times that, and over a long run."""

import json
import resource
import sys
import time
from pathlib import Path

import harness

CASES = {
    "TRPO num_envs": ("TRPO", "num_envs", 16, {"rollout_length": 128}),
    "BDQ bins": ("BDQ", "bins", 33, {"learning_starts": 0}),
    "BDQ memory_capacity": ("BDQ", "memory_capacity", 1_000_000, {"learning_starts": 0}),
    "NFSP num_envs": ("NFSP", "num_envs", 256, {"exploitability_period": 0}),
    "PPG batch_size": ("PPG", "batch_size", 32, {}),
}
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
    agent = getattr(tfrl, name)(tasks.get(name, tfrl.envs.Pendulum)(), getattr(tfrl, f"{name}Config")(**settings))
    for _ in range(8):
        agent.learn(agent.steps + 1)
    per_iteration, warm, started = agent.steps // 8, resident_megabytes(), time.process_time()
    agent.learn(agent.steps + iterations * per_iteration)
    milliseconds = 1000 * (time.process_time() - started) / iterations
    print(json.dumps({"ms": milliseconds, "mb": warm - before, "growth": resident_megabytes() - warm}))


def measure_trees():
    import tfrl.games

    for players in (4, 5):
        started = time.process_time()
        game = tfrl.games.KuhnPoker(players)
        built, policy = time.process_time() - started, tfrl.NFSP(game).policy
        tfrl.exploitability(policy, game)
        started = time.process_time()
        tfrl.exploitability(policy, game)
        measured = time.process_time() - started
        print(f"A tree of {len(game.tree.parent):,} states: {built:.2f} s to build, {measured:.3f} s to measure")


if sys.argv[1:] == ["trees"]:
    measure_trees()
elif len(sys.argv) > 1:
    measure(*json.loads(sys.argv[1]))
else:
    for title, (name, field, size, rest) in CASES.items():
        usual, large = (
            harness.run("growth.py", json.dumps([name, rest | {field: each}, 10])) for each in (size, 10 * size)
        )
        times, sizes = (f"{usual[key]:.0f} and {large[key]:.0f}" for key in ("ms", "mb"))
        print(f"{title} {size:,} and ten times that: {times} CPU ms an iteration, {sizes} MB", flush=True)
    for name, settings in LONG_RUNS.items():
        growth = harness.run("growth.py", json.dumps([name, settings, 3000]))["growth"]
        print(f"{name} over 3,000 small iterations: {growth:+.1f} MB", flush=True)
    measure_trees()
