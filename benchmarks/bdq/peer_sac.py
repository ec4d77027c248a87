"""One learning curve of SAC for continuous.py, as JSON. The learner is `stable_baselines3` or `sbx`.

RL Zoo tunes both alike: on MuJoCo's walkers the defaults, after 10,000 random steps. Other tasks get the defaults.
"""

import importlib
import json

import gymnasium

from benchmarks.bdq.curves import GOALS, job_flags, learning_curve

flags = job_flags()
tuned = {"learning_starts": 10_000} if flags.task in GOALS else {}
model = importlib.import_module(flags.learner).SAC("MlpPolicy", gymnasium.make(flags.task), seed=flags.seed, **tuned)
curve = learning_curve(
    flags,
    lambda steps: model.learn(steps - model.num_timesteps, reset_num_timesteps=False),
    lambda observations: model.predict(observations, deterministic=True)[0],
)
print(json.dumps(curve))
