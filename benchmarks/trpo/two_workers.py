"""TRPO on HalfCheetah-v5: two workers on a core each, against one process on one core, with the same settings.

Two processes that train apart give the ceiling, which is below 2 where the cores share caches or execution units.
"""

import json

import tfrl
from benchmarks import harness
from benchmarks.store import listed, record
from tfrl.cli.processes.local_cluster import local_configs

TASK = "HalfCheetah-v5"
STEPS = 40_000
LEARNING_STEPS = 1_000_000
SETTINGS = json.dumps(tfrl.TRPOConfig.preset("HalfCheetah-v5_two_workers").to_dict())


def side_by_side(environments, steps, *words):
    processes = [
        harness.start("benchmarks.trpo.rate", TASK, steps, SETTINGS, *words, core=core, environment=environment)
        for core, environment in enumerate(environments)
    ]
    return [harness.result(process) for process in processes]


def cluster():
    return [{"TF_CONFIG": each} for each in local_configs(2)]


def speed(repeats):
    together = []
    alone = []
    apart = []
    for _ in range(repeats):
        together.append(min(each["rate"] for each in side_by_side(cluster(), 2 * STEPS)))
        alone.append(side_by_side([{}], STEPS)[0]["rate"])
        apart.append(sum(each["rate"] for each in side_by_side([{}, {}], STEPS)))
    harness.compare("two_workers", "Two workers", "one process", together, alone, "steps/s")
    harness.compare("two_workers", "Two processes that do not communicate", "one process", apart, alone, "steps/s")


def scores(seeds):
    returns = [side_by_side(cluster(), LEARNING_STEPS, "--score", "--seed", seed)[0]["score"] for seed in seeds]
    figures = {"Steps in all": f"{LEARNING_STEPS:,}", "Seeds": listed(seeds), "Returns": listed(returns)}
    record("two_workers_scores", {"Task": TASK}, figures)


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--learn", type=int, nargs="+", metavar="SEED", help="instead, train and score two workers")
    flags = parser.parse_args()
    if flags.learn:
        scores(flags.learn)
    else:
        speed(flags.repeats)
