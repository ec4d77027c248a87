"""Carrying out a plan."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import tfrl
from tfrl.cli.catalog import find_agent, find_task, is_feed_forward
from tfrl.cli.overrides import Plan
from tfrl.cli.processes.process import compile_plain_kernels
from tfrl.core.references import is_reference

if TYPE_CHECKING:
    import tensorflow as tf

    from tfrl.extend.agent import Agent
    from tfrl.extend.runs.loop import Callback

# Other episodes than those of the final score, which the choice of the best would flatter.
_EVALUATION_SEED = 1_000_000


def choose_kernels(plan: Plan) -> None:
    """Chooses XLA's code generator. A module of the user's may have started TensorFlow, so its agent is left alone."""
    if not is_reference(plan.agent) and is_feed_forward(plan.config):
        compile_plain_kernels()


def new_agent(plan: Plan, strategy: "tf.distribute.Strategy | None" = None) -> "Agent":
    """The agent before its first step."""
    from tfrl.extend.access import record_command

    entry = find_agent(plan.agent)
    choose_kernels(plan)
    task = find_task(entry.config, plan.task, plan.task_args, compiled=plan.compiled)
    agent_class = entry.load()
    agent = agent_class(task, plan.config, seed=plan.seed, strategy=strategy)
    if plan.init_from and not plan.resumes:
        agent.start_from(plan.init_from)
    record_command(agent, plan.record())
    return agent


def train(agent: "Agent", plan: Plan, callbacks: Sequence["Callback"] = (), *, progress: bool | None = None) -> None:
    """Trains or resumes in the plan's folder."""
    callbacks = list(callbacks)
    if plan.eval_every and isinstance(agent.task_kind, tfrl.extend.LogKind):
        raise ValueError("A log cannot be played during training. Leave out --eval-every and --stop-at.")
    if plan.eval_every:
        evaluation = tfrl.PeriodicEvaluation(
            plan.scored_task(),
            every=plan.eval_every,
            episodes=plan.episodes,
            seed=_EVALUATION_SEED,
            best_path=plan.run_dir / "best",
        )
        callbacks.append(evaluation)
    if plan.stop_at is not None:
        callbacks.append(tfrl.StopAtScore(plan.stop_at))
    agent.learn(plan.steps, run_dir=plan.run_dir, callbacks=callbacks, progress=progress)
