"""The command line's grammar."""

import argparse
import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import tfrl
from tfrl.cli.catalog import AGENTS, AgentEntry, find_agent
from tfrl.core.errors import suggestion
from tfrl.core.references import is_reference
from tfrl.core.settings import annotations, describe, meanings
from tfrl.extend.config import EnvConfig

_TASK = "a name from `tfrl tasks`, a Gymnasium id, an OpenSpiel game, a log's file, or module:factory"
_SOURCE = "an export, a run folder or a checkpoint"
_JSON_OF_PYTHON = {"True": "true", "False": "false", "None": "null"}

#: A parser's `add_argument`, or a function that is called like it.
_AddFlag = Callable[..., object]


class _Parser(argparse.ArgumentParser):
    """Answers a mistake in one line, with the nearest right name."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tfrl: error: {message}\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        known, unknown = super().parse_known_args(args, namespace)
        for word in unknown:
            if word.startswith("--"):
                flag, _, _ = word.partition("=")
                self.error(f"`{self.prog}` has no option {flag}. {suggestion(flag, self._option_string_actions)}")
        return known, unknown

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            self.error(f"{value!r} is no known {action.dest}. {suggestion(value, action.choices)}")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The arguments. Settings given as flags are in `setting_<name>`, as lists of words."""
    parser = _Parser(prog="tfrl", description="Train, tune, evaluate and export policies.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tfrl {tfrl.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    for command, purpose, add_own in [
        ("train", "train a policy, or resume its run", _add_training),
        ("tune", "search for good settings with Optuna, or resume the study", _add_tuning),
    ]:
        choice = commands.add_parser(command, help=purpose, epilog="An agent of your own is module:Class.")
        agents = choice.add_subparsers(dest="agent", required=True)
        purposes = {name.lower(): purpose for name, purpose in AGENTS.items()}
        if len(argv) > 1 and argv[0] == command and is_reference(argv[1]):
            purposes[argv[1]] = "your own agent"
        for name, purpose in purposes.items():
            _add_agent(_command(agents, name, purpose), find_agent(name), add_own)

    _add_evaluation(_command(commands, "evaluate", "play a policy and print its score, or compare several"))
    _add_export(_command(commands, "export", "write a policy as a SavedModel, or as an ONNX, TFLite or C file"))
    _add_plot(_command(commands, "plot", "draw learning curves, with the spread over seeds"))
    _add_identification(_command(commands, "identify", "fit a neural model of a plant to its recorded data"))
    _command(commands, "tasks", "list the tasks that are built in or have presets")
    # A local cluster starts its workers with the same words.
    return parser.parse_args(argv, argparse.Namespace(argv=list(argv)))


def _add_evaluation(evaluate: argparse.ArgumentParser) -> None:
    evaluate.add_argument("sources", type=Path, nargs="+", metavar="source", help=f"{_SOURCE}, or a folder of seeds")
    evaluate.add_argument("task", help=_TASK)
    _add_task_args(evaluate.add_argument)
    _add_scoring(evaluate)
    evaluate.add_argument("--seed", type=int, default=0)
    evaluate.add_argument(
        "--info-keys", nargs="+", default=(), metavar="KEY", help="also print their last values and totals"
    )
    evaluate.add_argument("--opponent", type=Path, help="in a game, the policy to play against (default: random play)")
    evaluate.add_argument("--video", type=Path, metavar="FOLDER", help="record the episodes of a Gymnasium task")
    evaluate.add_argument(
        "--approximate-exploitability",
        type=_count,
        nargs="?",
        const=200_000,
        metavar="HANDS",
        help="in a game, train a best response on so many hands (default: 200000), for a lower bound",
    )
    evaluate.add_argument("--csv", type=Path, metavar="FILE", help="write the comparison as CSV")
    evaluate.add_argument("--plot", type=Path, metavar="FILE", help="draw the comparison")
    _add_stored_policy(evaluate)


def _add_export(export: argparse.ArgumentParser) -> None:
    export.add_argument("source", type=Path, help=_SOURCE)
    export.add_argument("target", type=Path, help="a folder, or a file that ends in .onnx, .tflite or .c")
    export.add_argument("--task", help="module:factory, if a checkpoint asks for its control problem")
    _add_stored_policy(export)


def _add_plot(plot: argparse.ArgumentParser) -> None:
    plot.add_argument("runs", type=Path, nargs="+", metavar="run", help="a run folder, or a folder of them")
    plot.add_argument("--metric", help="such as info/is_success (default: episode_return, exploitability or cost)")
    plot.add_argument("--output", type=Path, default=Path("curves.png"), help="default: curves.png")
    plot.add_argument("--csv", type=Path, metavar="FILE", help="also write the curves as CSV")


def _add_identification(identify: argparse.ArgumentParser) -> None:
    add = identify.add_argument
    add("files", type=Path, nargs="+", metavar="file", help="a CSV or Parquet file for each record")
    add("--time", required=True, metavar="COLUMN", help="numbers or dates")
    add("--inputs", nargs="+", default=(), metavar="COLUMN", help="each holds its value until the next row")
    add("--outputs", nargs="+", required=True, metavar="COLUMN", help="measurements, which may have empty cells")
    add("--states", type=_count, metavar="N", help="default: two for each output")
    add("--updates", type=_count, metavar="N", help="gradient steps (default: 3000)")
    add("--seed", type=int, default=0)
    add("--test", type=Path, metavar="FILE", help="another record, to score and draw a free run on")
    add("--model", type=Path, metavar="FILE", help="default: NAME-model.json, for a first file NAME.csv")
    add("--plot", type=Path, metavar="FILE", help="default: the model's path, with .png")


def _command(commands: argparse._SubParsersAction, name: str, purpose: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    return parser


def _add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--episodes", type=int, help="how many make the score (default: 20, or 2000 hands of a game)")


def _add_stored_policy(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    greedy = "take the most likely action (default: the policy's own way)"
    add("--deterministic", action="store_const", const=True, help=greedy)
    add("--stochastic", action="store_const", const=False, dest="deterministic", help="draw each action")
    parser.add_argument("--network", help="module:function, if a checkpoint asks for its layer")


def _add_task_args(add: _AddFlag) -> None:
    text = "arguments of the task's factory or of gymnasium.make. A value is JSON if it can be, and else text"
    add("--task-args", "--task-arg", type=_pair, nargs="+", action="extend", default=[], metavar="NAME=X", help=text)


def _add_agent(parser: argparse.ArgumentParser, entry: AgentEntry, add_own: Callable[[_AddFlag], None]) -> None:
    hints = annotations(entry.config)

    def add(flag: str, *others: str, **options: Any) -> None:
        if flag[2:].replace("-", "_") not in hints:  # A setting of a user's own agent keeps its flag.
            parser.add_argument(flag, *others, **options)

    # One plan serves both commands, so each has the other's options too, unset.
    unset = dict.fromkeys(["seeds", "jobs", "init_from", "eval_every", "stop_at", "storage"])
    parser.set_defaults(entry=entry, compiled=False, task_args=[], trials=30, check_seeds=5, **unset)
    parser.add_argument("task", help=_TASK)
    _add_task_args(add)
    parser.add_argument("--steps", type=_count, help="the total to train to (default: the preset's budget)")
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument("--preset", help="a preset's name, or none (default: the task's, if it has one)")
    parser.add_argument("--config", type=Path, help="a TOML or JSON file of settings, or a run's settings.json")
    add_own(add)
    add("--jobs", type=_count, metavar="N", help="how many seeds or trials run at once (default: one for each core)")
    if issubclass(entry.config, EnvConfig):
        parser.add_argument("--compiled", action="store_true", help="train on the compiled twin of a Gymnasium task")
    _add_scoring(parser)
    _add_settings(parser, entry)


def _add_settings(parser: argparse.ArgumentParser, entry: AgentEntry) -> None:
    """Adds a flag for each field of the agent's config."""
    settings = parser.add_argument_group("settings", "Flags override --config, then the run's own, then the preset.")
    defaults = entry.config().to_dict()
    meaning = meanings(entry.config)
    for name, annotation in annotations(entry.config).items():
        flag = "--" + name.replace("_", "-")
        text = f"{meaning.get(name, '')} [{describe(annotation)}; default: {defaults[name]}]"
        escaped = text.replace("%", "%%")  # argparse formats each help text.
        settings.add_argument(flag, dest=f"setting_{name}", nargs="*", metavar="X", help=escaped)


def _add_training(add: _AddFlag) -> None:
    add("--run-dir", type=Path, help="default: runs/AGENT-TASK-seedSEED. A run in it is resumed")
    add("--seeds", type=int, nargs="+", metavar="SEED", help="train these side by side, in runs/AGENT-TASK/seedSEED")
    add("--eval-every", type=_count, metavar="STEPS", help="evaluate so often, and keep the best policy in RUN/best")
    add("--stop-at", type=float, metavar="SCORE", help="stop once an evaluation has this mean return")
    add("--init-from", type=Path, metavar="SOURCE", help=f"fine-tune the weights and settings of {_SOURCE}")
    add("--strategy", choices=["one-device", "mirrored", "multi-worker"], help="from tf.distribute")
    add("--local-cluster", type=_count, metavar="N", help="train in N workers on 127.0.0.1")


def _add_tuning(add: _AddFlag) -> None:
    add("--run-dir", type=Path, help="default: runs/AGENT-TASK-tuning. A study in it is resumed")
    add("--trials", type=_count, metavar="N", help="the total to run (default: 30)")
    add("--check-seeds", type=_count, metavar="N", help="fresh seeds that measure the best settings (default: 5)")
    add("--storage", metavar="URL", help="an Optuna database that machines share (default: SQLite, in the folder)")


def _pair(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as capacity=20, not {text!r}")
    with contextlib.suppress(ValueError):
        return name, json.loads(_JSON_OF_PYTHON.get(value, value))
    if value.lstrip("+-").startswith("."):  # JSON has no number like .5
        with contextlib.suppress(ValueError):
            return name, float(value)
    return name, value


def _count(text: str) -> int:
    try:
        number = float(text)
    except ValueError:
        number = 0
    if not (number >= 1 and float(number).is_integer()):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, such as 2, 100000 or 1e5, not {text!r}")
    return int(number)
