"""The `tfrl` command.

Its modules import TensorFlow's users inside functions, so that help and most mistakes are answered before it loads.
"""

import importlib
import sys
import warnings
from collections.abc import Sequence

from tfrl.cli.arguments import parse
from tfrl.cli.processes.process import one_line, prepare_process
from tfrl.core.errors import CheckpointError, NonFiniteError, SolverError

_MISTAKES = (ValueError, TypeError, OSError, ImportError, CheckpointError, NonFiniteError, SolverError)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns the exit code."""
    words = sys.argv[1:] if argv is None else argv
    prepare_process()
    try:
        arguments = parse(words)  # It imports the module of a user's own agent.
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"tfrl: {message}", file=sys.stderr)
            command = importlib.import_module(f"tfrl.cli.commands.{arguments.command}")
            return command.run(arguments) or 0
    except KeyboardInterrupt:
        print("tfrl: interrupted.", file=sys.stderr)
        return 130
    except _MISTAKES as error:
        if "--traceback" in words:
            raise
        print("tfrl: error:", one_line(error), file=sys.stderr)
        return 1
