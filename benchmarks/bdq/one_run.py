"""One learning curve of BDQ's defaults for race.py, as JSON."""

import json

import tfrl
from benchmarks.bdq.curves import job_flags, learning_curve

flags = job_flags()
with tfrl.BDQ(flags.task, seed=flags.seed) as agent:
    print(json.dumps(learning_curve(flags, agent.learn, agent.policy.act)))
