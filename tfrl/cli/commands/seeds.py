"""`tfrl train --seeds`."""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from tqdm.auto import tqdm

from tfrl.cli.overrides import Plan, make_plan
from tfrl.cli.processes.jobs import Jobs, News, open_jobs
from tfrl.cli.processes.process import load_tensorflow
from tfrl.cli.results.comparison import Row, print_table, rows_of
from tfrl.cli.scores import in_words, limit_complaints, measure
from tfrl.cli.training import new_agent, train


def run_seeds(arguments: argparse.Namespace) -> int:
    """Trains or resumes each seed in a folder of its own, and prints their scores."""
    _check_flags(arguments)
    seeds = arguments.seeds
    plans = {seed: make_plan(arguments, seed) for seed in seeds}
    first = plans[seeds[0]]
    folder = first.run_dir.parent
    print(f"Training {arguments.entry.name} on {first.task} to {first.steps:,} steps, with {len(seeds)} seeds.")
    for seed, plan in plans.items():
        if not plan.resumes:
            print(f"Seed {seed} starts from {plan.origin}.")

    with open_jobs(arguments.jobs, tracebacks=arguments.traceback) as jobs:
        scores, complaints = _train_all(jobs, plans)
        code = jobs.interruption_code
    if code:
        print("Stopped. The same command resumes all seeds.", file=sys.stderr)
        return code

    if scores:
        scores_by_run = {plans[seed].run_dir: scores[seed] for seed in sorted(scores)}
        print_table(_rows(folder, scores_by_run))
        print(f"Runs:   {folder}")
    for sentence in complaints:
        print(f"Limit:  {sentence}")
    failed = [str(seed) for seed in seeds if seed not in scores]
    if failed:
        raise ValueError(f"Seed {', '.join(failed)} failed, as said above. The same command resumes what is left.")
    return 0


def _check_flags(arguments: argparse.Namespace) -> None:
    if len(set(arguments.seeds)) < len(arguments.seeds):
        raise ValueError("--seeds names a seed twice. Give each once.")
    for name in ("seed", "strategy", "local_cluster"):
        if getattr(arguments, name) is not None:
            flag = name.replace("_", "-")
            raise ValueError(f"--seeds trains each seed in one process. Leave out --{flag}.")


def _train_all(jobs: Jobs, plans: dict[int, Plan]) -> tuple[dict[int, dict[str, float]], list[str]]:
    """Trains the seeds under one progress bar. Returns the measures of those that ended, and the limits they break."""
    work = {seed: functools.partial(_train_seed, plan=plan) for seed, plan in plans.items()}
    steps = dict.fromkeys(plans, 0)
    scores = {}
    complaints = []
    total = sum(plan.steps for plan in plans.values())
    with tqdm(total=total, desc=f"{len(plans)} seeds", unit="step", unit_scale=True, disable=None) as bar:
        for seed, kind, value in jobs.run_all(work):
            if kind is News.REPORT:
                steps[seed] = value
                # A run's last iteration may overshoot its budget.
                done = sum(min(steps[each], plan.steps) for each, plan in plans.items())
                bar.update(done - bar.n)
            elif kind is News.DONE:
                measures, devices, sentences = value
                complaints += [f"Seed {seed}. {sentence}" for sentence in sentences]
                scores[seed] = measures
                bar.write(f"Seed {seed}: {in_words(measures)} after {steps[seed]:,} steps on {devices}")
            elif kind is News.FAILED:
                bar.write(f"tfrl: seed {seed} failed. {value}", sys.stderr)
    return scores, complaints


def _rows(folder: Path, scores: dict[Path, dict[str, float]]) -> list[Row]:
    """The runs are pooled, unless earlier commands have left them unlike."""
    load_tensorflow()
    from tfrl.cli.results.experiments import described, pools

    runs = {run: described(run) for run in scores}
    rows = []
    for name, members in pools(runs, folder).items():
        steps = min(runs[run].get("steps", 0) for run in members)
        rows += rows_of(name, [scores[run] for run in members], steps)
    return rows


def _train_seed(report: Callable[[int], None], plan: Plan) -> tuple[dict[str, float], str, list[str]]:
    from tfrl.extend.access import devices_of

    with new_agent(plan) as agent:
        train(agent, plan, [lambda _, metrics: report(int(metrics["steps"]))], progress=False)
    report(agent.steps)
    agent.policy.export(plan.run_dir / "export")
    measures = measure(agent.policy, plan.scored_task(), plan.episodes, plan.seed, info_keys=plan.info_keys)
    return measures, devices_of(agent), limit_complaints(measures, plan.cost_limits, agent.broken_limits)
