"""One of d3rlpy's learners on a log of decisions.py, for so many CPU seconds: METHOD TASK EPISODES SECONDS SEED."""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch

from benchmarks.logs import records

method, name, episodes, seconds, seed = sys.argv[1:]
torch.set_num_threads(1)
d3rlpy.seed(int(seed))
task = getattr(records, name)()
table = task.table(int(episodes), int(seed))
order = np.lexsort([table["time"], table["episode"]])
table = {column: values[order] for column, values in table.items()}

settings = {"batch_size": 256, "learning_rate": 1e-3, "target_update_interval": 50}
if name == "Sepsis":
    sizes = (25,)
    features = np.eye(716, dtype=np.uint8).__getitem__
    observations = features(table["state"])
    actions = table["dose"]
    ends = {"terminals": table["ended"]}
else:
    sizes = (11, 11, 11)
    features = np.asarray
    observations = np.column_stack([table[column] for column in task.columns["observation"]])
    actions = np.ravel_multi_index([table[column] for column in task.columns["action"]], sizes)
    ends = {"terminals": np.zeros(len(actions)), "timeouts": table["time"] == task.DAYS - 1}
    settings["observation_scaler"] = d3rlpy.preprocessing.StandardObservationScaler()
    settings["reward_scaler"] = d3rlpy.preprocessing.StandardRewardScaler()
dataset = d3rlpy.dataset.MDPDataset(observations, actions, table["reward"], **ends, action_size=int(np.prod(sizes)))

started = time.process_time()
learner = getattr(d3rlpy.algos, f"{method}Config")(**settings).create()
quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
for _ in learner.fitter(dataset, n_steps=1_000_000, n_steps_per_epoch=100, **quiet):
    if time.process_time() - started > float(seconds):
        break
spent = time.process_time() - started


def policy(observation):
    choice = learner.predict(features(observation).astype(np.float32))
    if name == "Sepsis":
        return choice
    return np.column_stack(np.unravel_index(choice, sizes))


print(json.dumps({"value": task.value(policy), "seconds": spent, "updates": learner.grad_step}))
