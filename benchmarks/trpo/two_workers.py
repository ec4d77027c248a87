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
# Two workers make a batch of 8,192, so there are a quarter as many iterations, and their steps are longer.
BATCH = {"num_envs": 16, "rollout_length": 256, "max_kl": 0.14, "cg_iterations": 10}
# Few, large critic batches, since each one is a reduction.
CRITIC = {"value_epochs": 5, "value_batch_size": 1024, "value_learning_rate": 0.003}
FOR_THE_TASK = {"initial_log_std": -1.3, "discount": 0.98, "gae_lambda": 0.9}
SETTINGS = json.dumps(tfrl.TRPOConfig.preset("paper").to_dict() | BATCH | CRITIC | FOR_THE_TASK)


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
