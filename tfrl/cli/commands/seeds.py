"""`tfrl train --seeds`."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from tqdm.auto import tqdm

from tfrl.cli.overrides import Plan, make_plan
from tfrl.cli.processes.jobs import News, open_jobs
from tfrl.cli.processes.process import load_tensorflow
from tfrl.cli.results.comparison import Row, print_table, rows_of
from tfrl.cli.scores import in_words, measure
from tfrl.cli.training import new_agent, train


def run_seeds(arguments: argparse.Namespace) -> int:
    """Trains or resumes each seed in a folder of its own, and prints their scores."""
    seeds = arguments.seeds
    if len(set(seeds)) < len(seeds):
        raise ValueError("--seeds names a seed twice. Give each once.")
    for name in ("seed", "strategy", "local_cluster"):
        if getattr(arguments, name) is not None:
            raise ValueError(f"--seeds trains each seed in one process. Leave out --{name.replace('_', '-')}.")
    plans = {seed: make_plan(arguments, seed) for seed in seeds}
    first = plans[seeds[0]]
    folder = first.run_dir.parent
    print(f"Training {arguments.entry.name} on {first.task} to {first.steps:,} steps, with {len(seeds)} seeds.")
    for seed, plan in plans.items():
        if not plan.resumes:
            print(f"Seed {seed} starts from {plan.origin}.")
    steps = dict.fromkeys(seeds, 0)
    scores: dict[int, dict[str, float]] = {}
    total = sum(plan.steps for plan in plans.values())
    with (
        open_jobs(arguments.jobs, tracebacks=arguments.traceback) as jobs,
        tqdm(total=total, desc=f"{len(seeds)} seeds", unit="step", unit_scale=True, disable=None) as bar,
    ):
        for seed, kind, value in jobs.run_all({seed: (_train_seed, plan) for seed, plan in plans.items()}):
            if kind is News.REPORT:
                steps[seed] = value
                bar.update(sum(min(steps[each], plans[each].steps) for each in seeds) - bar.n)
            elif kind is News.DONE:
                scores[seed], devices = value
                bar.write(f"Seed {seed}: {in_words(scores[seed])} after {steps[seed]:,} steps on {devices}")
            elif kind is News.FAILED:
                bar.write(f"tfrl: seed {seed} failed. {value}", sys.stderr)
        code = jobs.interruption_code
    if code:
        print("Stopped. The same command resumes all seeds.", file=sys.stderr)
        return code
    if scores:
        print_table(_rows(folder, {plans[seed].run_dir: scores[seed] for seed in sorted(scores)}))
        print(f"Runs:   {folder}")
    if failed := [str(seed) for seed in seeds if seed not in scores]:
        raise ValueError(f"Seed {', '.join(failed)} failed, as said above. The same command resumes what is left.")
    return 0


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


def _train_seed(report: Callable[[int], None], plan: Plan) -> tuple[dict[str, float], str]:
    from tfrl.extend.access import devices_of

    with new_agent(plan) as agent:
        train(agent, plan, [lambda _, metrics: report(int(metrics["steps"]))], progress=False)
    report(agent.steps)
    agent.policy.export(plan.run_dir / "export")
    measures = measure(agent.policy, plan.scored_task(), plan.episodes, plan.seed, info_keys=plan.info_keys)
    return measures, devices_of(agent)
