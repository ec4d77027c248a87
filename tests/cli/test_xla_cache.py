"""The command's cache of compiled programs."""

import atexit
import os
from pathlib import Path

import pytest
from support.processes import finish, start

from tfrl.cli.processes import xla_cache
from tfrl.cli.processes.process import compile_plain_kernels

PROGRAM = """
from tfrl.cli.processes.process import *
prepare_process()
import tensorflow as tf
print(tf.function(lambda x: 3 * x + 1, jit_compile=True)(tf.ones(2)).numpy())
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Starts and ends a command's use of the cache. It gives the folder that XLA would be told."""

    def call(write=None, **variables):
        endings = []
        monkeypatch.setattr(atexit, "register", lambda *ending: endings.append(ending))
        monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path), **variables})
        xla_cache.open_cache()
        folder = Path(os.environ["TF_XLA_FLAGS"].split('"')[1])
        folder.mkdir(exist_ok=True)
        if write:
            (folder / "program.pb").write_bytes(write)
        for function, *arguments in endings:
            function(*arguments)
        return folder

    return call


@pytest.mark.slow
def test_a_damaged_program_is_compiled_anew(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_XLA_FLAGS")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    finish(start("-c", PROGRAM))
    [program] = tmp_path.rglob("*.pb")
    program.write_bytes(program.read_bytes()[:100])
    assert finish(start("-c", PROGRAM))[0] == "[4. 4.]\n"
    assert program.stat().st_size > 100


@pytest.mark.parametrize(("found", "kept"), [(b"program", True), (b"progrbm", False), (b"", False)])
def test_only_an_unchanged_program_is_kept(command, found, kept):
    program = command(write=b"program") / "program.pb"
    program.write_bytes(found)
    assert command() == program.parent and program.exists() == kept


def test_other_flags_and_other_processors_get_other_programs(command, monkeypatch):
    folders = [command(), command(XLA_FLAGS="--xla_cpu_enable_fast_math"), command(CUDA_VISIBLE_DEVICES="1")]
    monkeypatch.setattr(xla_cache, "_processor", lambda: ["another"])
    assert len({*folders, command()}) == 4


def test_flags_that_are_set_after_the_start_count_too(command):
    at_first = command()
    os.environ["TF_XLA_FLAGS"] += " --mine"
    compile_plain_kernels()
    followed = os.environ["TF_XLA_FLAGS"]
    expected = command(XLA_FLAGS=os.environ["XLA_FLAGS"])
    assert expected != at_first and followed.endswith(f'"{expected}" --mine')
