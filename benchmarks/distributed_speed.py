"""TRPO on HalfCheetah-v5: two workers on a core each, against one process on one core, with the same settings."""

import json

import harness

import tfrl
from tfrl.cli.local_cluster import local_configs

STEPS = 40_000


def two_workers(settings):
    workers = [
        harness.start(
            "trpo_rate.py", "HalfCheetah-v5", 2 * STEPS, settings, core=core, environment={"TF_CONFIG": config}
        )
        for core, config in enumerate(local_configs(2))
    ]
    return min(harness.result(worker)["rate"] for worker in workers)


parser = harness.parser(__doc__)
parser.add_argument("--settings", type=json.loads, default={}, help="JSON that overrides the preset")
arguments = parser.parse_args()
settings = json.dumps(tfrl.TRPOConfig.preset("HalfCheetah-v5").to_dict() | arguments.settings)
harness.compare(
    "Two workers against one",
    lambda: two_workers(settings),
    lambda: harness.run("trpo_rate.py", "HalfCheetah-v5", STEPS, settings)["rate"],
    arguments.repeats,
)
