"""d3rlpy's DiscreteCQL or DiscreteBCQ, for decisions.py: `peer_d3rlpy.py METHOD LOG SEED SECONDS`. It prints JSON.

Its defaults are for Atari games, and move the target network once in 8,000 updates. So it gets BDQ's batch, a rate
and a target period that suit these small tasks, and standardised inputs. It takes one action for each combination of
orders.
"""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy.preprocessing import StandardObservationScaler, StandardRewardScaler

from benchmarks.logs.records import CASES, Sepsis

UPDATES_BETWEEN_SCORES = 500

method, name = sys.argv[1:3]
seed, budget = map(int, sys.argv[3:])
torch.set_num_threads(1)
d3rlpy.seed(seed)
kind, episodes = CASES[name]
task = kind()
table = task.table(episodes, seed)
order = np.lexsort([table["time"], table["episode"]])
table = {column: cells[order] for column, cells in table.items()}
is_last = np.append(np.diff(table["episode"]) != 0, True)

if kind is Sepsis:
    sizes = (25,)
    features = np.eye(716, dtype=np.float32).__getitem__
    observations = features(table["state"])
    actions = table["dose"]
    ends = {"terminals": is_last}
    scalers = {}
else:
    sizes = (11, 11, 11)
    features = np.float32
    observations = np.stack([table[column] for column in task.columns["observation"]], axis=1)
    actions = np.ravel_multi_index([table[column] for column in task.columns["action"]], sizes)
    ends = {"terminals": np.zeros_like(is_last), "timeouts": is_last}
    scalers = {"observation_scaler": StandardObservationScaler(), "reward_scaler": StandardRewardScaler()}


def act(observation):
    choices = np.unravel_index(learner.predict(features(observation)), sizes)
    return np.stack(choices, axis=1).squeeze()


log = d3rlpy.dataset.MDPDataset(observations, actions, table["reward"], action_size=int(np.prod(sizes)), **ends)
config = getattr(d3rlpy.algos, f"{method}Config")
learner = config(batch_size=256, learning_rate=1e-3, target_update_interval=100, **scalers).create()
quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
values = []
seconds = 0.0
started = time.process_time()
for _ in learner.fitter(log, n_steps=10**7, n_steps_per_epoch=UPDATES_BETWEEN_SCORES, **quiet):
    seconds += time.process_time() - started
    values.append(task.value(act))
    if seconds >= budget:
        break
    started = time.process_time()
print(json.dumps({"value": values[-1], "best": max(values), "seconds": seconds}))
