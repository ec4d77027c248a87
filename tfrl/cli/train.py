"""`tfrl train`."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli.local_cluster import follow_launcher, run_local_cluster
from tfrl.cli.overrides import make_plan
from tfrl.cli.process import load_tensorflow
from tfrl.cli.scores import print_score, score_of
from tfrl.cli.training import choose_kernels, new_agent, train


def run(arguments: argparse.Namespace) -> int:
    """Trains or resumes, exports, and prints the score."""
    if arguments.seeds:
        from tfrl.cli.seeds import run_seeds

        return run_seeds(arguments)
    if arguments.jobs:
        raise ValueError("--jobs is how many of --seeds train at once. Give those too, or leave it out.")
    plan = make_plan(arguments)
    if arguments.local_cluster:
        if arguments.strategy not in (None, "multi-worker"):
            raise ValueError(f"--local-cluster uses the multi-worker strategy, not {arguments.strategy}.")
        if not follow_launcher():
            return run_local_cluster([sys.executable, "-m", "tfrl", *arguments.argv], arguments.local_cluster)
    run_dir = plan.run_dir

    choose_kernels(plan)  # Making a strategy starts TensorFlow.
    load_tensorflow()
    strategy = _strategy("multi-worker" if arguments.local_cluster else arguments.strategy)
    from tfrl.agent.access import devices_of

    with new_agent(plan, strategy) as agent:
        chief = agent.policy.writes_exports
        if chief and _saved_steps(run_dir) < plan.steps:
            print(f"Training {arguments.entry.name} on {plan.task} to {plan.steps:,} steps, from {plan.origin}.")
            watch = shlex.join(["tensorboard", "--logdir", str(run_dir)])
            print(f"Compiling for {devices_of(agent)} first. Watch the run with: {watch}", flush=True)
        try:
            best = train(agent, plan)
        except (KeyboardInterrupt, SystemExit):
            print(f"Stopped at step {agent.steps:,}. The same command resumes the run.", file=sys.stderr)
            raise
    if chief:
        agent.policy.export(run_dir / "export")
        keys = getattr(plan.config, "info_keys", ())
        print_score(agent.policy, plan.scored_task(), plan.episodes, seed=plan.seed, info_keys=keys)
        print(f"Run:    {run_dir} ({agent.steps:,} steps)\nExport: {run_dir / 'export'}")
        if best is not None:
            # Its score during training is flattered, since that chose it.
            name, score = score_of(tfrl.load_policy(run_dir / "best"), plan.scored_task(), plan.episodes, plan.seed)
            print(f"Best:   {run_dir / 'best'} ({name} {score:.5g})")
        elif plan.eval_every:
            print(
                f"tfrl: the run ended before an evaluation was due, every {plan.eval_every:,} steps.", file=sys.stderr
            )
    return 0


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
