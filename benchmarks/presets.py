"""Trains TRPO, BDQ or NFSP on several seeds, by each task's preset if it has one, and scores the final policies.

The score is the mean return of the deterministic policy on Gymnasium's environment. For a game it is exploitability,
or for a PettingZoo game, the mean return against random play. `tfrl plot` draws the runs that this leaves.
"""

import argparse
import functools
import json
import re
import statistics
from pathlib import Path

import tfrl
from benchmarks.store import listed, record, rounded
from tfrl.cli.catalog import find_task
from tfrl.extend.config import presets

PETTINGZOO = "pettingzoo:"
AGENTS = {"trpo": tfrl.TRPO, "bdq": tfrl.BDQ, "nfsp": tfrl.NFSP}
EPISODES = 20
GAMES = 2_000
EVALUATION_SEED = 500
STEPS_WITHOUT_A_PRESET = 500_000


def task_of(flags, name, compiled=False):
    if not name.startswith(PETTINGZOO):
        return find_task(AGENTS[flags.agent].config_class, name, compiled=compiled)
    import pettingzoo

    return functools.partial(pettingzoo.make, "aec", name.removeprefix(PETTINGZOO))


def recipe(flags, name):
    """The config, the steps, and how the table describes them."""
    config_class = AGENTS[flags.agent].config_class
    tables = presets(config_class)
    if flags.preset:
        settings = tables[flags.preset]
        words = [f"preset `{flags.preset}`"]
    elif name in tables:
        settings = tables[name]
        words = ["preset"]
    else:
        settings = {"steps": STEPS_WITHOUT_A_PRESET}
        words = ["defaults"]
    if flags.defaults:
        settings = {"steps": settings["steps"]}
        words = ["defaults"]
    words += [f"`{key}={value}`" for key, value in flags.settings.items() if key != "steps"]
    settings = settings | flags.settings
    steps = settings.pop("steps")
    return config_class.from_dict(settings), steps, ", ".join(words)


def measure(flags, name):
    """Trains each seed, and stores the scores. A run that is in the folder already goes on from its checkpoint."""
    config, steps, description = recipe(flags, name)
    is_game = flags.agent == "nfsp"
    is_exact = is_game and not name.startswith(PETTINGZOO)
    starts = []
    scores = []
    for seed in flags.seeds:
        with AGENTS[flags.agent](task_of(flags, name, flags.compiled), config, seed=seed) as agent:
            if is_exact:
                starts.append(tfrl.exploitability(agent.policy, task_of(flags, name)))
            folder = re.sub(r"\W+", "-", f"{name} {description} seed{seed}")
            agent.learn(steps, run_dir=flags.runs / flags.agent / folder)
        if is_exact:
            scores.append(tfrl.exploitability(agent.policy, task_of(flags, name)))
        else:
            episodes = GAMES if is_game else EPISODES
            options = {"episodes": episodes, "seed": EVALUATION_SEED, "deterministic": not is_game}
            scores.append(tfrl.evaluate(agent.policy, task_of(flags, name), **options).mean)

    each = ", ".join(map(rounded, scores))
    mean = rounded(statistics.mean(scores))
    game = {"Game": f"`{name}`", "Settings": description, "Hands": f"{steps:,}"}
    seeds = {"Seeds": listed(flags.seeds)}
    if is_exact:
        start = rounded(statistics.mean(starts))
        record("nfsp_scores", game, seeds | {"At the start": start, "At the end": each, "Mean": mean})
    elif is_game:
        record("matches", game, seeds | {"Returns": each, "Mean": mean})
    else:
        figures = {"Steps": f"{steps:,}", "Seeds": listed(flags.seeds), "Returns": each, "Mean": mean}
        record("presets", {"Agent": flags.agent.upper(), "Task": name, "Settings": description}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=AGENTS)
    parser.add_argument("tasks", nargs="+", help=f"as for `tfrl train`, or such as {PETTINGZOO}classic/tictactoe-v3")
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--compiled", action="store_true", help="train on the compiled twin")
    parser.add_argument("--preset", help="in place of the task's own")
    parser.add_argument("--defaults", action="store_true", help="take only the preset's steps")
    parser.add_argument("--settings", type=json.loads, default={}, help="JSON that overrides the preset or its steps")
    parser.add_argument("--runs", type=Path, default="runs/benchmarks", help="where each agent's run folders go")
    flags = parser.parse_args()
    for task in flags.tasks:
        measure(flags, task)
