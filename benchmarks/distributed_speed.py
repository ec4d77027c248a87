"""TRPO on HalfCheetah-v5: two workers on a core each, against one process on one core, with the same settings.

Two processes that train apart give the ceiling, which is below 2 where the cores share caches or execution units.
"""

import json

import harness

import tfrl
from tfrl.cli.local_cluster import local_configs

STEPS = 147_456
CASES = {"preset": {}, "long": {"rollout_length": 768, "value_batch_size": 6144}}


def rates(settings, steps, environments):
    processes = [
        harness.start("trpo_rate.py", "HalfCheetah-v5", steps, settings, core=core, environment=environment)
        for core, environment in enumerate(environments)
    ]
    return [harness.result(process)["rate"] for process in processes]


def compare(case):
    settings = json.dumps(tfrl.TRPOConfig.preset("HalfCheetah-v5").to_dict() | CASES[case])
    together, alone, apart = [], [], []
    for _ in range(arguments.repeats):
        together.append(min(rates(settings, 2 * STEPS, [{"TF_CONFIG": each} for each in local_configs(2)])))
        alone.append(rates(settings, STEPS, [{}])[0])
        apart.append(sum(rates(settings, STEPS, [{}, {}])))
    harness.report(f"Two workers against one ({case})", list(zip(together, alone, strict=True)))
    harness.report("  two processes apart", list(zip(apart, alone, strict=True)))


parser = harness.parser(__doc__)
parser.add_argument("--only", choices=CASES)
arguments = parser.parse_args()
for name in [arguments.only] if arguments.only else CASES:
    compare(name)
