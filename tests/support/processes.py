"""Running programs as users do."""

import os
import subprocess
import sys
import time
from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent


def start(*arguments, environment=None, **options):
    """Starts Python, with `support` and this tree's tfrl importable. None in `environment` unsets a variable."""
    variables = os.environ | {"PYTHONPATH": f"{TESTS}{os.pathsep}{ROOT}"} | (environment or {})
    variables = {name: value for name, value in variables.items() if value is not None}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=variables, text=True, **pipes | options)


def finish(process, expected_code=0):
    """The output and the errors of a process that must end with this code."""
    try:
        output, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == expected_code, f"{output}\n{errors}"[-5000:]
    return output, errors


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
