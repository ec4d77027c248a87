"""TRPO on HalfCheetah-v5: two workers on a core each, against one process on one core, with the same settings.

Two processes that train apart give the ceiling, which is below 2 where the cores share caches or execution units.
"""

import json

import harness

import tfrl
from tfrl.cli.local_cluster import local_configs

STEPS = 49_152
CASES = {"preset": {}, "long": {"rollout_length": 768, "value_batch_size": 6144}}


def rates(settings, steps, environments):
    processes = [
        harness.start("trpo_rate.py", "HalfCheetah-v5", steps, settings, core=core, environment=environment)
        for core, environment in enumerate(environments)
    ]
    return [harness.result(process)["rate"] for process in processes]


def compare(case):
    settings = json.dumps(tfrl.TRPOConfig.preset("HalfCheetah-v5").to_dict() | CASES[case])
    alone = [rates(settings, STEPS, [{}])[0] for _ in range(arguments.repeats)]

    def together():
        return min(rates(settings, 2 * STEPS, [{"TF_CONFIG": each} for each in local_configs(2)]))

    harness.compare(f"Two workers against one ({case})", together, iter(alone).__next__, arguments.repeats)
    apart = sum(rates(settings, STEPS, [{}, {}]))
    print(f"  two processes apart: {apart:,.0f} steps/s, ratio {apart * len(alone) / sum(alone):.2f}", flush=True)


parser = harness.parser(__doc__)
parser.add_argument("--only", choices=CASES)
arguments = parser.parse_args()
for name in [arguments.only] if arguments.only else CASES:
    compare(name)
