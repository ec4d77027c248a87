"""`tfrl tune`."""

import argparse
import dataclasses
import importlib.util
import shlex
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tfrl
from tfrl.cli.overrides import Plan, make_plan
from tfrl.cli.processes.jobs import Jobs, News, open_jobs
from tfrl.cli.results.comparison import Row, print_table, summary
from tfrl.cli.scores import measure
from tfrl.cli.settings_files import as_toml
from tfrl.cli.training import new_agent
from tfrl.core.errors import missing_extra
from tfrl.core.sizes import require_at_most

if TYPE_CHECKING:
    from tfrl.cli.studies.search_space import SearchSpace
    from tfrl.cli.studies.study import Study

_STAGES = 3
_FRESH_SEEDS = 1_000_000
_SEED_RANGE = 2**62
_MOST_FAILURES = 5
_MOST_CHECK_SEEDS = 1_000


def run(arguments: argparse.Namespace) -> int:
    """Runs or resumes a study, writes its best settings, and measures them on fresh seeds."""
    if not all(map(importlib.util.find_spec, ("optuna", "sqlalchemy", "tomli_w"))):
        raise missing_extra("Tuning", "tune")
    from tfrl.cli.studies.search_space import SearchSpace
    from tfrl.cli.studies.study import open_study

    require_at_most("The number of fresh seeds", arguments.check_seeds, _MOST_CHECK_SEEDS, "Lower --check-seeds.")
    plan = make_plan(arguments)
    SearchSpace(plan.search, plan.config)  # These two raise before there is a study to spoil.
    as_toml(_settings(plan))
    with open_jobs(arguments.jobs, tracebacks=arguments.traceback) as jobs:
        if not _results(jobs, {"The task": (_try_out, plan)}):
            return _stopped(jobs)
        with open_study(plan, arguments.entry.name, arguments.storage) as study:
            plan = dataclasses.replace(plan, config=study.config)
            space = SearchSpace(plan.search, plan.config)
            print(f"Tuning {', '.join(plan.search)} in {arguments.trials} trials of {plan.steps:,} steps.", flush=True)
            _search(study, space, jobs, plan, arguments.trials)
            if not jobs.interruption_code:
                _conclude(study, space, jobs, plan, arguments.check_seeds)
        return _stopped(jobs) if jobs.interruption_code else 0


def _conclude(study: "Study", space: "SearchSpace", jobs: Jobs, plan: Plan, seeds: int) -> None:
    """Measures the best trial's settings beside the untuned ones, and writes them."""
    best = study.best()
    if best is None:
        raise ValueError("No trial came to its end. Mend the errors above, and start again in another --run-dir.")
    tuned = dataclasses.replace(plan, config=space.config(best.params))
    print(f"Best: trial {best.number}, {_in_words(space.values(best.params))}. Measuring it on fresh seeds.")
    plans = {f"trial {best.number}": tuned, "untuned": plan}
    rows = [_measure(study, jobs, name, each, seeds) for name, each in plans.items()]
    if jobs.interruption_code:
        return
    print_table(rows)
    ours, theirs = (summary(row.scores)[0] for row in rows)
    if ours <= theirs:
        print("On fresh seeds the best trial does not beat the untuned settings. Try more --trials or --steps.")
    path = plan.run_dir / "best.toml"
    heading = f"# On {seeds} fresh seeds these scored {ours:.5g}, and the untuned {theirs:.5g}.\n"
    study.write(path, (heading + as_toml(_settings(tuned))).encode())
    command = ["tfrl", "train", plan.agent, plan.task, "--config", str(path)]
    if plan.compiled:
        command.append("--compiled")
    print(f"Train with them: {shlex.join(command)}")


def _search(study: "Study", space: "SearchSpace", jobs: Jobs, plan: Plan, wanted: int) -> None:
    from optuna.trial import TrialState

    def end(trial: Any, state: TrialState, outcome: str, score: float | None = None) -> None:
        if not study.tell(trial, state, score):
            outcome = "silent for so long that it is tried again"
        print(f"Trial {trial.number}, {_in_words(space.values(trial.params))}: {outcome}", flush=True)
        states = [each.state for each in study.ended()]
        if len(states) >= _MOST_FAILURES and set(states) == {TrialState.FAIL}:
            raise ValueError(f"All {len(states)} trials failed. Mend the errors above, and choose another --run-dir.")

    has_waited = False
    while jobs.running or not jobs.interruption_code:
        if jobs.has_room and (trial := study.ask(wanted, space.distributions)):
            try:
                own = dataclasses.replace(plan, config=space.config(trial.params), seed=plan.seed + trial.number)
                jobs.start(trial, _train, own, study.evaluation_seed, study.deterministic, _STAGES)
            except ValueError as error:
                end(trial, TrialState.FAIL, f"failed. {error}")
        elif not jobs.running:
            elsewhere = study.running()
            if not elsewhere and len(study.ended()) >= wanted:
                return
            if elsewhere and not has_waited:
                print(f"Waiting for {elsewhere} trial(s) of other commands to end, or to fall silent.", flush=True)
                has_waited = True
            time.sleep(1)
        for trial, kind, value in jobs.news():
            if kind is News.REPORT:
                if not study.goes_on(trial, *value):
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
    work = {}
    for key, seed in lacking.items():
        # Episode i starts from the evaluation's seed plus i, so these share no episode.
        evaluation_seed = seed * plan.episodes % _SEED_RANGE
        work[key] = (_train, dataclasses.replace(plan, seed=seed), evaluation_seed, study.deterministic, 1)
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


def _train(
    report: Callable[[tuple[float, int]], None],
    plan: Plan,
    evaluation_seed: int,
    deterministic: bool | None,
    stages: int,
) -> float:
    """The final score, of which more is better. Those after the earlier stages are reported."""
    task = plan.scored_task()
    with new_agent(plan) as agent:
        for stage in range(1, stages + 1):
            if (steps := -(-plan.steps * stage // stages)) > agent.steps:
                agent.learn(steps, progress=False)
            measures = measure(agent.policy, task, plan.episodes, evaluation_seed, deterministic=deterministic)
            if plan.returns_score:
                score = measures["return"]
            elif "exploitability" in measures:
                score = -measures["exploitability"]
            else:
                score = -tfrl.approximate_exploitability(agent.policy, task).mean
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
