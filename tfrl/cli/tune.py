"""`tfrl tune`."""

import argparse
import dataclasses
import importlib.util
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tfrl
from tfrl.cli.comparison import Row, print_table, summary
from tfrl.cli.jobs import Jobs, News, open_jobs
from tfrl.cli.overrides import Plan, make_plan
from tfrl.cli.scores import score_of
from tfrl.cli.settings_files import as_toml
from tfrl.cli.training import new_agent
from tfrl.errors import missing_extra
from tfrl.storage.files import atomic_file

if TYPE_CHECKING:
    from tfrl.cli.search_space import SearchSpace
    from tfrl.cli.study import Study

_STAGES = 3
_FRESH_SEEDS = 1_000_000
_MOST_FAILURES = 5


def run(arguments: argparse.Namespace) -> int:
    """Runs or resumes a study, writes its best settings, and measures them on fresh seeds."""
    if not all(map(importlib.util.find_spec, ("optuna", "tomli_w"))):
        raise missing_extra("Tuning", "tune")
    from tfrl.cli.search_space import SearchSpace
    from tfrl.cli.study import Study

    plan = make_plan(arguments)
    space = SearchSpace(plan.search, plan.config)
    as_toml(_settings(plan))
    identity = {"agent": arguments.entry.name, "step count": plan.steps, "config": plan.config.to_dict()}
    identity |= {"search space": plan.search, "episode count": plan.episodes, "--compiled": plan.compiled}
    with open_jobs(arguments.jobs, tracebacks=arguments.traceback) as jobs:
        if not _results(jobs, {"The task": (_try_out, plan)}):
            return _stopped(jobs)
        study = Study(plan.run_dir, arguments.storage, identity | {"task": plan.record()}, space, plan.seed)
        print(f"Tuning {', '.join(plan.search)} in {arguments.trials} trials of {plan.steps:,} steps.", flush=True)
        _search(study, space, jobs, plan, arguments.trials)
        if jobs.interruption_code:
            return _stopped(jobs)
        if (best := study.best()) is None:
            raise ValueError("No trial came to its end. Mend the errors above, and start again in another --run-dir.")
        tuned = dataclasses.replace(plan, config=space.config(best.params))
        print(f"Best: trial {best.number}, {_in_words(space.values(best.params))}. Measuring it on fresh seeds.")
        plans = {f"trial {best.number}": tuned, "untuned": plan}
        rows = [_measure(study, jobs, name, each, arguments.check_seeds) for name, each in plans.items()]
        if jobs.interruption_code:
            return _stopped(jobs)
    print_table(rows)
    ours, theirs = (summary(row.scores)[0] for row in rows)
    if ours <= theirs:
        print("On fresh seeds the best trial does not beat the untuned settings. Try more --trials or --steps.")
    path = plan.run_dir / "best.toml"
    heading = f"# On {arguments.check_seeds} fresh seeds these scored {ours:.5g}, and the untuned {theirs:.5g}.\n"
    with atomic_file(path) as file:
        file.write((heading + as_toml(_settings(tuned))).encode())
    print(f"Train with them: tfrl train {plan.agent} {plan.task}{' --compiled' * plan.compiled} --config {path}")
    return 0


def _search(study: "Study", space: "SearchSpace", jobs: Jobs, plan: Plan, wanted: int) -> None:
    from optuna.trial import TrialState

    def end(trial: Any, state: TrialState, outcome: str, score: float | None = None) -> None:
        study.tell(trial, state, score)
        print(f"Trial {trial.number}, {_in_words(space.values(trial.params))}: {outcome}", flush=True)
        states = [each.state for each in study.ended()]
        if len(states) >= _MOST_FAILURES and set(states) == {TrialState.FAIL}:
            raise ValueError(f"All {len(states)} trials failed. Mend the errors above, and choose another --run-dir.")

    while jobs.running or not jobs.interruption_code:
        if jobs.has_room and (trial := study.ask(wanted)):
            try:
                own = dataclasses.replace(plan, config=space.config(trial.params), seed=plan.seed + trial.number)
                jobs.start(trial, _train, own, plan.seed, _STAGES)
            except ValueError as error:
                end(trial, TrialState.FAIL, f"failed. {error}")
        elif not jobs.running:
            if not study.running() and len(study.ended()) >= wanted:
                return
            time.sleep(1)
        for trial, kind, value in jobs.news():
            if kind is News.REPORT:
                trial.report(*value)
                if trial.should_prune():
                    jobs.cancel(trial)
                    end(trial, TrialState.PRUNED, f"pruned at {value[0]:.5g}")
            elif kind is News.DONE:
                end(trial, TrialState.COMPLETE, f"{value:.5g}", value)
            elif kind is News.FAILED:
                end(trial, TrialState.FAIL, f"failed. {value}")


def _measure(study: "Study", jobs: Jobs, name: str, plan: Plan, count: int) -> Row:
    """Scores on seeds, for training and for evaluation, that no trial has had."""
    seeds = {f"{name}, seed {seed}": seed for seed in range(plan.seed + _FRESH_SEEDS, plan.seed + _FRESH_SEEDS + count)}
    lacking = {key: seed for key, seed in seeds.items() if study.recall(key) is None}
    work = {
        key: (_train, dataclasses.replace(plan, seed=seed), seed * plan.episodes, 1) for key, seed in lacking.items()
    }
    _results(jobs, work, study.keep)
    return Row(name, "return" if plan.returns_score else "-exploitability", list(map(study.recall, seeds)), plan.steps)


def _results(jobs: Jobs, work: dict[str, tuple[Any, ...]], keep: Callable[[str, Any], Any] = lambda *_: None) -> bool:
    """Runs functions with their arguments, and raises if one fails. False means that a signal came."""
    for key, kind, value in jobs.run_all(work):
        if kind is News.FAILED:
            raise ValueError(f"{key} failed. {value}")
        if kind is News.DONE:
            keep(key, value)
    return not jobs.interruption_code


def _try_out(report: Any, plan: Plan) -> None:
    """Meets a mistake in the task before there is a study to spoil."""
    new_agent(plan).close()


def _train(report: Callable[[tuple[float, int]], None], plan: Plan, evaluation_seed: int, stages: int) -> float:
    """The final score, of which more is better. Those after the earlier stages are reported."""
    task = plan.scored_task()
    with new_agent(plan) as agent:
        for stage in range(1, stages + 1):
            if (steps := -(-plan.steps * stage // stages)) > agent.steps:
                agent.learn(steps, progress=False)
            name, score = score_of(agent.policy, task, plan.episodes, evaluation_seed)
            if not plan.returns_score:
                exact = name == "exploitability"
                score = -(score if exact else tfrl.approximate_exploitability(agent.policy, task).mean)
            if stage < stages:
                report((score, stage))
    return score


def _settings(plan: Plan) -> dict[str, Any]:
    return {"steps": plan.steps, **plan.config.to_dict()} | ({"task_args": plan.task_args} if plan.task_args else {})


def _in_words(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _stopped(jobs: Jobs) -> int:
    print("Stopped. The same command resumes the study.", file=sys.stderr)
    return jobs.interruption_code
