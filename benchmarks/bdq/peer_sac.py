"""One learning curve of SAC for race.py, as JSON. The learner is `stable_baselines3` or `sbx`.

RL Zoo tunes both alike: on MuJoCo's walkers the defaults, after 10,000 random steps.
"""

import importlib
import json

import gymnasium

from benchmarks.bdq.curves import job_flags, learning_curve

flags = job_flags()
peer = importlib.import_module(flags.learner)
model = peer.SAC("MlpPolicy", gymnasium.make(flags.task), seed=flags.seed, learning_starts=10_000)
curve = learning_curve(
    flags,
    lambda steps: model.learn(steps - model.num_timesteps, reset_num_timesteps=False),
    lambda observations: model.predict(observations, deterministic=True)[0],
)
print(json.dumps(curve))
