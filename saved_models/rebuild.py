"""Trains one of the saved models with its preset or the defaults, and writes its export and its card."""

import argparse
import json
from pathlib import Path

import tfrl
from tfrl.cli.catalog import find_agent, find_task
from tfrl.extend.config import presets

EPISODES = {
    "trpo-Pendulum-v1": 20,
    "bdq-Pendulum-v1": 20,
    "bdq-HalfCheetah-v5": 20,
    "modelbasedppg-Pendulum-v1": 20,
    "ppg-pendulum": 1000,
    "nfsp-leduc_poker": None,
}
STEPS_WITHOUT_PRESET = 1_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", choices=EPISODES)
parser.add_argument("--run-dir", type=Path, help="default: runs/saved-NAME")
arguments = parser.parse_args()

name = arguments.name
folder = Path(__file__).parent / name
run_dir = arguments.run_dir or Path("runs", f"saved-{name}")
kind, task_name = name.split("-", 1)
entry = find_agent(kind)
task = find_task(entry.config, task_name)
settings = presets(entry.config).get(task_name, {})
steps = settings.pop("steps", STEPS_WITHOUT_PRESET)
with entry.load()(task, entry.config.from_dict(settings), seed=0) as agent:
    agent.learn(steps, run_dir=run_dir)
agent.policy.export(folder)

if episodes := EPISODES[name]:
    score = {"mean_return": tfrl.evaluate(agent.policy, task, episodes=episodes, seed=0).mean, "episodes": episodes}
else:
    score = {"exploitability": tfrl.exploitability(agent.policy, task)}
settings = json.loads((run_dir / "settings.json").read_text())
card = {"command": f"python saved_models/rebuild.py {name}", "score": score, "steps": agent.steps}
card |= {key: settings[key] for key in ("agent", "task", "seed", "config", "versions")}
(folder / "card.json").write_text(json.dumps(card, indent=2) + "\n")
print(name, score)
