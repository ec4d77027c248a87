"""TRPO on HalfCheetah-v5: two workers on a core each, against one process on one core, with the same settings.

Two processes that train apart give the ceiling, which is below 2 where the cores share caches or execution units.
"""

import json

import harness

import tfrl
from tfrl.cli.processes.local_cluster import local_configs

TASK, STEPS = "HalfCheetah-v5", 40_000
SETTINGS = json.dumps(tfrl.TRPOConfig.preset("HalfCheetah-v5_two_workers").to_dict())


def side_by_side(environments, steps, *words):
    processes = [
        harness.start("trpo_rate.py", TASK, steps, SETTINGS, *words, core=core, environment=environment)
        for core, environment in enumerate(environments)
    ]
    return [harness.result(process) for process in processes]


def cluster():
    return [{"TF_CONFIG": each} for each in local_configs(2)]


def compare():
    together, alone, apart = [], [], []
    for _ in range(flags.repeats):
        together.append(min(each["rate"] for each in side_by_side(cluster(), 2 * STEPS)))
        alone.append(side_by_side([{}], STEPS)[0]["rate"])
        apart.append(sum(each["rate"] for each in side_by_side([{}, {}], STEPS)))
    harness.report("Two workers against one", list(zip(together, alone, strict=True)))
    harness.report("  two processes apart", list(zip(apart, alone, strict=True)))


parser = harness.parser(__doc__)
parser.add_argument(
    "--learn", type=int, nargs="+", metavar="SEED", help="instead, score two workers at a million steps"
)
flags = parser.parse_args()
for seed in flags.learn or ():
    print(f"Seed {seed}: {side_by_side(cluster(), 1_000_000, '--score', '--seed', seed)[0]['score']:.0f}", flush=True)
if not flags.learn:
    compare()
