"""One learning curve of BDQ for continuous_control.py, as JSON. The learner is the name of a preset."""

import json

from continuous_tasks import job_flags, learning_curve

import tfrl

flags = job_flags()
config = tfrl.BDQConfig.from_dict(tfrl.BDQConfig.preset(flags.learner).to_dict() | json.loads(flags.settings))
with tfrl.BDQ(flags.task, config, seed=flags.seed) as agent:
    print(json.dumps(learning_curve(flags, agent.learn, agent.policy.act)))
