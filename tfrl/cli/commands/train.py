"""`tfrl train`."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli.overrides import Plan, make_plan
from tfrl.cli.processes.local_cluster import follow_launcher, run_local_cluster
from tfrl.cli.processes.process import load_tensorflow
from tfrl.cli.scores import in_words, limit_complaints, measure, print_score
from tfrl.cli.training import choose_kernels, new_agent, train
from tfrl.core.storage.folders import stored_format


def run(arguments: argparse.Namespace) -> int:
    """Trains or resumes, exports, and prints the score."""
    if arguments.seeds:
        from tfrl.cli.commands.seeds import run_seeds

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
    from tfrl.extend.access import devices_of

    with new_agent(plan, strategy) as agent:
        chief = agent.policy.writes_exports
        if chief and _saved_steps(run_dir) < plan.steps:
            print(f"Training {arguments.entry.name} on {plan.task} to {plan.steps:,} steps, from {plan.origin}.")
            watch = shlex.join(["tensorboard", "--logdir", str(run_dir)])
            print(f"Compiling for {devices_of(agent)} first. Watch the run with: {watch}", flush=True)
        try:
            train(agent, plan)
        except (KeyboardInterrupt, SystemExit):
            print(f"Stopped at step {agent.steps:,}. The same command resumes the run.", file=sys.stderr)
            raise
    if chief:
        agent.policy.export(run_dir / "export")
        measures = _print_score(agent, plan)
        print(f"Run:    {run_dir} ({agent.steps:,} steps)\nExport: {run_dir / 'export'}")
        if plan.eval_every:
            _print_best(agent.policy.trained_by, plan)
        for sentence in limit_complaints(measures, plan.cost_limits, agent.broken_limits):
            print(f"Limit:  {sentence}")
    return 0


def _print_score(agent: "tfrl.extend.Agent[Any]", plan: Plan) -> dict[str, float]:
    try:
        return print_score(agent.policy, plan.scored_task(), plan.episodes, seed=plan.seed, info_keys=plan.info_keys)
    except ValueError as refusal:
        if not isinstance(agent.task_kind, tfrl.extend.LogKind):
            raise
        # A log may be too short for an estimate, and the run is still sound.
        print(f"Score:  none. {refusal}")
        return {}


def _print_best(trained_by: dict[str, Any], plan: Plan) -> None:
    from tfrl.core.storage.lineage import SCORE, exported_by
    from tfrl.policies.export import EXPORT

    path = plan.run_dir / "best"
    notes = {}
    if stored_format(path) == EXPORT.name:
        _, manifest = EXPORT.open(path)
        notes = manifest["notes"]
    if not (SCORE in notes and exported_by(trained_by, notes)):
        print(f"tfrl: the run ended before an evaluation was due, every {plan.eval_every:,} steps.", file=sys.stderr)
        return
    # Its score during training is flattered, since that chose it.
    measures = measure(tfrl.load_policy(path), plan.scored_task(), plan.episodes, plan.seed, info_keys=plan.info_keys)
    verdict = ", over a limit" if limit_complaints(measures, plan.cost_limits, {}) else ""
    print(f"Best:   {path} ({in_words(measures)}{verdict})")


def _saved_steps(run_dir: Path) -> int:
    from tfrl.extend.runs.run_folder import checkpoints_in

    steps = [int(checkpoint.name.removeprefix("step-")) for checkpoint in checkpoints_in(run_dir)]
    return max(steps, default=0)


def _strategy(name: str | None) -> Any:
    if name is None:
        return None
    if name == "multi-worker":
        return tfrl.multi_worker_strategy()
    import tensorflow as tf

    if name == "mirrored":
        return tf.distribute.MirroredStrategy()
    if tf.config.list_logical_devices("GPU"):
        return tf.distribute.OneDeviceStrategy("GPU:0")
    return tf.distribute.OneDeviceStrategy("CPU:0")
