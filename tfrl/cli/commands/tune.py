"""`tfrl tune`."""

import argparse
import dataclasses
import functools
import importlib.util
import math
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import tfrl
from tfrl.cli.overrides import Plan, make_plan
from tfrl.cli.processes.jobs import Jobs, News, Work, open_jobs
from tfrl.cli.results.comparison import Row, print_table, summary
from tfrl.cli.scores import measure
from tfrl.cli.settings_files import as_toml
from tfrl.cli.training import new_agent
from tfrl.core.errors import missing_extra
from tfrl.core.sizes import require_at_most

if TYPE_CHECKING:
    from optuna.trial import Trial, TrialState

    from tfrl.cli.studies.search_space import SearchSpace
    from tfrl.cli.studies.study import Study
    from tfrl.policies.policy import Policy

#: A trial is scored this often, so that a poor one can be pruned.
_STAGES = 3
#: The seeds that measure the best settings begin this far beyond those of the trials.
_FRESH_SEEDS = 1_000_000
_SEED_RANGE = 2**62
#: A study gives up if this many trials have failed, and none has done otherwise.
_MOST_FAILURES = 5
_MOST_CHECK_SEEDS = 1_000


class _Result(NamedTuple):
    """What a trained policy scored, of which more is better, and its `Evaluation.excess` over any limits."""

    score: float
    excess: float = 0.0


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
        list(_results(jobs, {"The task": functools.partial(_try_out, plan=plan)}))
        if jobs.interruption_code:
            return _stopped(jobs)
        with open_study(plan, arguments.entry.name, arguments.storage) as study:
            plan = dataclasses.replace(plan, config=study.config)
            space = SearchSpace(plan.search, plan.config)
            names = ", ".join(space.distributions)
            print(f"Tuning {names} in {arguments.trials} trials of {plan.steps:,} steps.", flush=True)
            _search(study, space, jobs, plan, arguments.trials)
            if not jobs.interruption_code:
                _conclude(study, space, jobs, plan, arguments.check_seeds)
        if jobs.interruption_code:
            return _stopped(jobs)
    return 0


def _conclude(study: "Study", space: "SearchSpace", jobs: Jobs, plan: Plan, seeds: int) -> None:
    """Measures the best trial's settings beside the untuned ones, and writes them."""
    best = study.best()
    if best is None:
        raise ValueError("No trial came to its end. Mend the errors above, and start again in another --run-dir.")
    tuned = dataclasses.replace(plan, config=space.config(best.params))
    print(f"Best: trial {best.number}, {_in_words(space.values(best.params))}. Measuring it on fresh seeds.")
    tuned_row, tuned_breaches = _measure(study, jobs, f"trial {best.number}", tuned, seeds)
    untuned_row, untuned_breaches = _measure(study, jobs, "untuned", plan, seeds)
    if jobs.interruption_code:
        return
    print_table([tuned_row, untuned_row])
    tuned_score = summary(tuned_row.scores).iqm
    untuned_score = summary(untuned_row.scores).iqm
    if (-tuned_breaches, tuned_score) <= (-untuned_breaches, untuned_score):
        print("On fresh seeds the best trial does not beat the untuned settings. Try more --trials or --steps.")
    path = plan.run_dir / "best.toml"
    heading = f"# On {seeds} fresh seeds these scored {tuned_score:.5g}, and the untuned {untuned_score:.5g}.\n"
    text = heading + as_toml(_settings(tuned))
    study.write(path, text.encode())
    command = ["tfrl", "train", plan.agent, plan.task, "--config", str(path)]
    if plan.compiled:
        command.append("--compiled")
    print(f"Train with them: {shlex.join(command)}")
    if study.breaks_a_limit(best):
        print("Limit:  cost_limits are not met by any trial. The best is the nearest. Try more --steps.")
    if tuned_breaches or untuned_breaches:
        print(
            f"Limit:  of {seeds} fresh seeds, {tuned_breaches} tuned and {untuned_breaches} untuned are over a limit."
        )


def _search(study: "Study", space: "SearchSpace", jobs: Jobs, plan: Plan, wanted: int) -> None:
    """Runs trials until `wanted` have ended, here or in other commands, or until a signal has stopped ours."""
    from optuna.trial import TrialState

    end = functools.partial(_end_trial, study, space)
    has_waited = False
    while jobs.running or not jobs.interruption_code:
        trial = None
        if jobs.has_room:
            trial = study.ask(wanted, space.distributions)
        if trial is not None:
            try:
                jobs.start(trial, _trial_work(study, space, plan, trial))
            except ValueError as error:  # Its settings do not go together.
                end(trial, TrialState.FAIL, f"failed. {error}")
        elif not jobs.running:
            # The trials of other commands may yet be killed, and then it falls to us to try them again.
            elsewhere = study.running()
            if not elsewhere and len(study.ended()) >= wanted:
                return
            if elsewhere and not has_waited:
                print(f"Waiting for {elsewhere} trial(s) of other commands to end, or to fall silent.", flush=True)
                has_waited = True
            time.sleep(1)

        for trial, kind, value in jobs.news():
            if kind is News.REPORT:
                score, stage = value
                if not study.goes_on(trial, score, stage):
                    jobs.cancel(trial)
                    end(trial, TrialState.PRUNED, f"pruned at {score:.5g}")
            elif kind is News.DONE:
                verdict = ", over a limit" if value.excess else ""
                end(trial, TrialState.COMPLETE, f"{value.score:.5g}{verdict}", *value)
            elif kind is News.FAILED:
                end(trial, TrialState.FAIL, f"failed. {value}")


def _trial_work(study: "Study", space: "SearchSpace", plan: Plan, trial: "Trial") -> Work:
    config = space.config(trial.params)
    own_plan = dataclasses.replace(plan, config=config, seed=plan.seed + trial.number)
    # Pruning goes by the return, and would favour trials that break a limit.
    stages = 1 if own_plan.cost_limits else _STAGES
    return functools.partial(
        _train, plan=own_plan, evaluation_seed=study.evaluation_seed, deterministic=study.deterministic, stages=stages
    )


def _end_trial(
    study: "Study",
    space: "SearchSpace",
    trial: "Trial",
    state: "TrialState",
    outcome: str,
    score: float | None = None,
    excess: float = 0.0,
) -> None:
    """Stores and prints a trial's outcome. Raises if the study has seen nothing but failures."""
    from optuna.trial import TrialState

    if not study.tell(trial, state, score, excess):
        outcome = "silent for so long that it is tried again"
    settings = _in_words(space.values(trial.params))
    print(f"Trial {trial.number}, {settings}: {outcome}", flush=True)
    ended = study.ended()
    all_failed = all(each.state == TrialState.FAIL for each in ended)
    if all_failed and len(ended) >= _MOST_FAILURES:
        raise ValueError(f"All {len(ended)} trials failed. Mend the errors above, and choose another --run-dir.")


def _measure(study: "Study", jobs: Jobs, name: str, plan: Plan, count: int) -> tuple[Row, int]:
    """Scores on seeds that no trial has had, which the study keeps, and how many of those seeds break a limit."""
    first_seed = plan.seed + _FRESH_SEEDS
    seeds = {f"{name}, seed {seed}": seed for seed in range(first_seed, first_seed + count)}
    work = {}
    for key, seed in seeds.items():
        if study.recall(key) is not None:
            continue
        work[key] = functools.partial(
            _train,
            plan=dataclasses.replace(plan, seed=seed),
            # Episode i starts from the evaluation's seed plus i, so these share no episode.
            evaluation_seed=seed * plan.episodes % _SEED_RANGE,
            deterministic=study.deterministic,
            stages=1,
        )
    for key, result in _results(jobs, work):
        if result.excess:
            study.keep(f"{key}, excess", result.excess)
        study.keep(key, result.score)
    breaches = sum(bool(study.recall(f"{key}, excess")) for key in seeds)
    scores = [study.recall(key) for key in seeds]
    metric = "return" if plan.returns_score else "-exploitability"
    return Row(name, metric, scores, plan.steps), breaches


def _results(jobs: Jobs, work: Mapping[str, Work]) -> Iterator[tuple[str, _Result]]:
    """The key and the result of each piece of work as it ends. Raises if one fails."""
    for key, kind, value in jobs.run_all(work):
        if kind is News.FAILED:
            raise ValueError(f"{key} failed. {value}")
        if kind is News.DONE:
            yield key, value


def _try_out(report: object, plan: Plan) -> None:
    """Meets a mistake in the task before there is a study to spoil."""
    new_agent(plan).close()


def _train(
    report: Callable[[tuple[float, int]], None],
    plan: Plan,
    evaluation_seed: int,
    deterministic: bool | None,
    stages: int,
) -> _Result:
    """The final result. The scores after the earlier stages are reported."""
    task = plan.scored_task()

    def result_of(policy: "Policy") -> _Result:
        if limits := plan.cost_limits:
            played = tfrl.evaluate(policy, task, episodes=plan.episodes, seed=evaluation_seed, info_keys=list(limits))
            return _Result(played.mean, played.excess(limits))
        measures = measure(policy, task, plan.episodes, evaluation_seed, deterministic=deterministic)
        if plan.returns_score:
            return _Result(measures["return"])
        if "exploitability" in measures:
            return _Result(-measures["exploitability"])
        return _Result(-tfrl.approximate_exploitability(policy, task).mean)

    with new_agent(plan) as agent:
        for stage in range(1, stages + 1):
            steps = math.ceil(plan.steps * stage / stages)
            if steps > agent.steps:
                agent.learn(steps, progress=False)
            result = result_of(agent.policy)
            if stage < stages:
                report((result.score, stage))
    return result


def _settings(plan: Plan) -> dict[str, Any]:
    """What a settings file must hold to train as the plan does."""
    settings = {"steps": plan.steps, **plan.config.to_dict()}
    if plan.task_args:
        settings["task_args"] = plan.task_args
    return settings


def _in_words(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _stopped(jobs: Jobs) -> int:
    print("Stopped. The same command resumes the study.", file=sys.stderr)
    return jobs.interruption_code
