"""`tfrl train`."""

import argparse
import functools
import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli.catalog import find_task
from tfrl.cli.evaluate import episode_count, print_score
from tfrl.cli.local_cluster import follow_launcher, run_local_cluster
from tfrl.cli.overrides import make_plan


def run(arguments: argparse.Namespace) -> int:
    """Trains or resumes, exports, and prints the score."""
    plan = make_plan(arguments)
    entry = arguments.entry
    episodes = episode_count(arguments.episodes, entry.config)
    compiled = arguments.compiled
    if arguments.local_cluster:
        if arguments.strategy not in (None, "multi-worker"):
            raise ValueError(f"--local-cluster uses the multi-worker strategy, not {arguments.strategy}.")
        if not follow_launcher():
            return run_local_cluster([sys.executable, "-m", "tfrl", *arguments.argv], arguments.local_cluster)
    run_dir = plan.run_dir

    strategy = _strategy("multi-worker" if arguments.local_cluster else arguments.strategy)
    task = find_task(entry.config, arguments.task, compiled=compiled)
    with entry.load()(task, plan.config, seed=plan.seed, strategy=strategy) as agent:
        chief = agent.policy.writes_exports
        if chief and _saved_steps(run_dir) < plan.steps:
            print(f"Training {entry.name} on {arguments.task} to {plan.steps:,} steps, from {plan.origin}.")
            watch = shlex.join(["tensorboard", "--logdir", str(run_dir)])
            print(f"Compiling first. Watch the run with: {watch}", flush=True)
        try:
            agent.learn(plan.steps, run_dir=run_dir, callbacks=[functools.partial(_note_inherited, plan.config)])
        except (KeyboardInterrupt, SystemExit):
            print(f"Stopped at step {agent.steps:,}. The same command resumes the run.", file=sys.stderr)
            raise
    if chief:
        agent.policy.export(run_dir / "export")
        scored = find_task(entry.config, arguments.task) if compiled else task
        print_score(agent.policy, scored, episodes, seed=plan.seed, info_keys=getattr(plan.config, "info_keys", ()))
        print(f"Run:    {run_dir} ({agent.steps:,} steps)\nExport: {run_dir / 'export'}")
    return 0


def _note_inherited(asked: Any, agent: Any, metrics: dict[str, float]) -> None:
    """Says so if a flag asked for a default that the run is too old to take."""
    if agent.config != asked:
        kept = [f"{name}={value}" for name, value in vars(agent.config).items() if value != getattr(asked, name)]
        warnings.warn(f"This run began before a setting existed, so it keeps {', '.join(kept)}.", stacklevel=2)


def _saved_steps(run_dir: Path) -> int:
    from tfrl.runs.run_folder import checkpoints_in

    return max((int(each.name.removeprefix("step-")) for each in checkpoints_in(run_dir)), default=0)


def _strategy(name: str | None) -> Any:
    if name is None:
        return None
    if name == "multi-worker":
        return tfrl.multi_worker_strategy()
    import tensorflow as tf

    if name == "mirrored":
        return tf.distribute.MirroredStrategy()
    return tf.distribute.OneDeviceStrategy("GPU:0" if tf.config.list_logical_devices("GPU") else "CPU:0")
