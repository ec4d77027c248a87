"""Compiling an export and running it, in a process of its own."""

import dataclasses
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tfrl.policies.portable.c.files import write_program
from tfrl.policies.portable.c.program import Program
from tfrl.policies.portable.c.translation import Field
from tfrl.policies.portable.converters import Arrays

_MAIN = """\
#include <stdio.h>
#include "policy.h"

static policy_inputs in;
static policy_outputs out;

int main(void) {
    FILE *inputs = fopen("inputs", "rb");
    FILE *outputs = fopen("outputs", "wb");
    while (fread(&in, sizeof in, 1, inputs)) {
        policy_step(&in, &out);
        fwrite(&out, sizeof out, 1, outputs);
    }
    return fclose(outputs);
}
"""


def find_compiler() -> str | None:
    """One for this machine. `CC` is not asked, since it may name one for the device."""
    return shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")


def run_program(compiler: str, program: Program, inputs: Arrays) -> Arrays:
    """The outputs for a batch, row by row."""
    rows = np.zeros(len(inputs[program.inputs[0].name]), _struct(program.inputs))
    for field in program.inputs:
        rows[field.name] = inputs[field.name]
    with tempfile.TemporaryDirectory(prefix="tfrl-") as scratch:
        folder = Path(scratch)
        write_program(folder / "policy.c", dataclasses.replace(program, stem="policy"))
        (folder / "main.c").write_text(_MAIN)
        rows.tofile(folder / "inputs")
        _call([compiler, "-std=c99", "-O1", "main.c", "policy.c", "-lm", "-o", "main.exe"], folder)
        _call([str(folder / "main.exe")], folder)
        results = np.fromfile(folder / "outputs", _struct(program.outputs))
    return {field.name: results[field.name] for field in program.outputs}


def _struct(fields: list[Field]) -> np.dtype:
    return np.dtype([(field.name, field.dtype, field.shape) for field in fields], align=True)


def _call(command: list[str], folder: Path) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise RuntimeError(f"{Path(command[0]).name} ended with status {result.returncode}. {result.stderr[:1000]}")
