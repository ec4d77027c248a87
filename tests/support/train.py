"""A user's script for process tests: `train.py AGENT RUN_DIR [STEPS]`. With `TF_CONFIG` it is a worker of a cluster.

It prints its step count after each iteration. Without STEPS it goes on until it is stopped. At the end it stores its
whole state beside the run folder.
"""

import json
import os
import sys

import numpy as np

import tfrl
from support.agents import tiny_agent, whole_state

name, run_dir, *steps = sys.argv[1:]
strategy = (
    tfrl.multi_worker_strategy(timeout=float(os.environ.get("PATIENCE", 300))) if "TF_CONFIG" in os.environ else None
)
with tiny_agent(name, strategy=strategy, **json.loads(os.environ.get("SETTINGS", "{}"))) as agent:
    report = [lambda agent, _: print(agent.steps, flush=True)]
    agent.learn(
        int(steps[0]) if steps else 10**9,
        run_dir=run_dir,
        callbacks=report,
        checkpoint_seconds=float(os.environ.get("PERIOD", 0)),
    )
    if strategy:
        agent.policy.export(f"{run_dir}-export{agent._replicas.ids[0]}")
    np.savez(f"{run_dir}-state{agent._replicas.ids[0]}", **whole_state(agent))
