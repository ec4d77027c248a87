"""Carrying out a plan."""

from collections.abc import Sequence
from typing import Any

import tfrl
from tfrl.cli.catalog import find_agent, find_task, is_feed_forward
from tfrl.cli.overrides import Plan
from tfrl.cli.processes.process import compile_plain_kernels
from tfrl.core.references import is_reference

# Other episodes than those of the final score, which the choice of the best would flatter.
_EVALUATION_SEED = 1_000_000


def choose_kernels(plan: Plan) -> None:
    """Chooses XLA's code generator. A module of the user's may have started TensorFlow, so its agent is left alone."""
    if not is_reference(plan.agent) and is_feed_forward(plan.config):
        compile_plain_kernels()


def new_agent(plan: Plan, strategy: Any = None) -> Any:
    """The agent before its first step."""
    from tfrl.extend.access import record_command

    entry = find_agent(plan.agent)
    choose_kernels(plan)
    task = find_task(entry.config, plan.task, plan.task_args, compiled=plan.compiled)
    agent = entry.load()(task, plan.config, seed=plan.seed, strategy=strategy)
    if plan.init_from and not plan.resumes:
        agent.start_from(plan.init_from)
    record_command(agent, plan.record())
    return agent


def train(agent: Any, plan: Plan, callbacks: Sequence[Any] = (), *, progress: bool | None = None) -> None:
    """Trains or resumes in the plan's folder."""
    callbacks = list(callbacks)
    if plan.eval_every:
        options: dict[str, Any] = {"episodes": plan.episodes, "seed": _EVALUATION_SEED, "every": plan.eval_every}
        callbacks.append(tfrl.PeriodicEvaluation(plan.scored_task(), best_path=plan.run_dir / "best", **options))
    if plan.stop_at is not None:
        callbacks.append(tfrl.StopAtScore(plan.stop_at))
    agent.learn(plan.steps, run_dir=plan.run_dir, callbacks=callbacks, progress=progress)
