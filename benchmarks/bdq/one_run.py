"""One learning curve of BDQ for race.py, as JSON. The learner is the name of a preset."""

import json

import tfrl
from benchmarks.bdq.curves import job_flags, learning_curve

flags = job_flags()
config = tfrl.BDQConfig.preset(flags.learner)
with tfrl.BDQ(flags.task, config, seed=flags.seed) as agent:
    print(json.dumps(learning_curve(flags, agent.learn, agent.policy.act)))
