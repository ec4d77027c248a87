"""C files, compiled by gcc, against the live policy."""

import ctypes
import importlib.util
import re
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats
from support.agents import tiny_trpo
from support.exported import AGENTS, BOX, ROWS, case, opinionated
from support.tasks import ORDER, Sampler

import tfrl
from tfrl.cli import main
from tfrl.policies.portable import writing
from tfrl.policies.portable.c import files, translation

GCC = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]
CAPTURED = {"capture_output": True, "text": True}
TYPES = {"float": "f4", "int32_t": "i4", "uint8_t": "u1", "bool": "?"}


class Compiled:
    """An export as a shared library, with the structs that its header declares."""

    def __init__(self, path, prefix=None):
        self.prefix = prefix or path.stem
        self.path = path.with_suffix(".so")
        subprocess.run([*GCC, "-shared", "-fPIC", path, "-lm", "-o", self.path], check=True)
        self.library = ctypes.CDLL(str(self.path))
        self.inputs, self.outputs = map(struct, re.findall(r"struct {(.*?)}", path.with_suffix(".h").read_text(), re.S))

    def __call__(self, **inputs):
        assert set(inputs) == set(self.inputs.names)
        rows = np.zeros(len(next(iter(inputs.values()))), self.inputs)
        results = np.zeros(len(rows), self.outputs)
        for name, values in inputs.items():
            rows[name] = np.reshape(values, rows[name].shape)
        for row in range(len(rows)):
            self.library[f"{self.prefix}_step"](rows[row:].ctypes, results[row:].ctypes)
        return results

    def symbols(self, which):
        listing = subprocess.check_output(["nm", "-D", which, self.path], text=True)
        return set(re.findall(r" [A-Z] (\w+)", listing))


def struct(members):
    found = re.findall(r"(\w+) (\w+)(.*);", members)
    fields = [(name, TYPES[kind], tuple(map(int, re.findall(r"\d+", axes)))) for kind, name, axes in found]
    return np.dtype(fields, align=True)


def assert_acts_as(compiled, policy):
    inputs, expected = case(policy)
    if policy.interface.players:
        inputs["uniform"] = np.linspace(0, 0.99, ROWS)
        expected["action"] = (expected["probabilities"].cumsum(axis=1) > inputs["uniform"][:, None]).argmax(axis=1)
    outputs = compiled(**inputs)
    for key, value in expected.items():
        found = outputs["next_state" if key == "state" else key]
        np.testing.assert_allclose(found.reshape(value.shape), value, rtol=1e-4, atol=1e-5, err_msg=key)
    return inputs


@pytest.fixture(scope="module")
def small():
    return tiny_trpo(Sampler(BOX, spaces.Box(-2, 2, (1,)))).policy


@pytest.fixture
def unchecked(monkeypatch):
    """Saves the export's own compiling, where the test compiles the file anyway."""
    monkeypatch.setattr(writing._Trial, "require_faithful_program", lambda *_: None)


@pytest.mark.slow
@pytest.mark.parametrize("name", [each for each in AGENTS if each not in ("nested", "discrete values", "problem")])
def test_each_kind_of_policy_acts_as_step_does_and_marks_bad_inputs(name, tmp_path, unchecked):
    policy = opinionated(name)
    policy.export(tmp_path / "policy.c")
    compiled = Compiled(tmp_path / "policy.c")
    inputs = assert_acts_as(compiled, policy)
    assert compiled.symbols("--defined-only") == {"policy_step"}
    assert all(re.fullmatch(r"mem(cpy|set|move)|[a-z1]+f|__stack_chk_fail", each) for each in compiled.symbols("-u"))
    assert not re.search(r"alloc|stdio|stdlib", (tmp_path / "policy.c").read_text())

    bad_values = {"f": [np.nan, -np.inf], "i": [2**31 - 1, -(2**31)], "b": [False, False], "u": None}
    for key, good in inputs.items():
        if bad := bad_values[good.dtype.kind]:
            spoilt = good.copy()
            spoilt[0], spoilt[1] = bad
            outputs = compiled(**inputs | {key: spoilt})
            assert outputs["valid"].tolist() == [False] * 2 + [True] * (ROWS - 2), key
            assert all(np.isfinite(outputs[each]).all() for each in outputs.dtype.names)


@pytest.mark.slow
def test_a_network_that_works_out_its_own_shapes(tmp_path):
    def network():
        inputs = keras.Input([4, 2])
        attended = keras.layers.MultiHeadAttention(2, 2)(inputs, inputs)
        return keras.Model(inputs, keras.layers.LSTM(2, unroll=True)(keras.layers.LayerNormalization()(attended)))

    policy = tiny_trpo(Sampler(spaces.Box(-1, 1, (4, 2)), BOX), network=network).policy
    policy.export(tmp_path / "policy.c")
    assert_acts_as(Compiled(tmp_path / "policy.c"), policy)


@pytest.mark.parametrize("activation", ["relu", "relu6"])
def test_an_overflow_inside_the_network_is_not_valid(activation, tmp_path, unchecked):
    def network():
        return keras.Sequential([keras.layers.Lambda(lambda x: x * x - x**4), keras.layers.Dense(3, activation)])

    task = Sampler(spaces.Box(-np.inf, np.inf, (2,)), BOX)
    policy = tiny_trpo(task, network=network, normalize_observations=False).policy
    policy.export(tmp_path / "policy.c")
    with pytest.raises(tfrl.NonFiniteError):
        policy.act([1e30, 0])
    assert Compiled(tmp_path / "policy.c")(observation=[[1e30, 0], [1, 0]])["valid"].tolist() == [False, True]


@pytest.mark.slow
def test_a_loaded_policy_draws_from_its_distribution(tmp_path):
    actions = spaces.Dict(amount=spaces.Box(-30, 50, (2,)), kind=spaces.MultiDiscrete([2, 3]))
    live = tiny_trpo(Sampler(BOX, actions, mask=[1] * 5)).policy
    for weight in live.model.trainable_variables:
        weight.assign(weight - 2 * (weight.shape == (2,)) + np.random.default_rng(0).normal(0, 0.2, weight.shape))
    live.export(tmp_path / "export")
    main(["export", str(tmp_path / "export"), str(tmp_path / "policy.c"), "--stochastic"])
    compiled = Compiled(tmp_path / "policy.c")
    mask = np.array([1, 1, 1, 0, 1], bool)
    inputs = {"observation": np.ones([4000, 3]), "action_mask": np.tile(mask, [4000, 1])}
    found = compiled(**inputs)
    drawn = live.act(inputs["observation"], action_mask=inputs["action_mask"], deterministic=False, seed=0)
    for column in range(2):
        assert stats.ks_2samp(found["action_amount"][:, column], drawn["amount"][:, column]).pvalue > 0.001
    assert abs(np.corrcoef(found["action_amount"].T)[0, 1]) < 0.05
    shares = np.bincount((found["action_kind"] + [0, 2]).ravel()) / 4000
    np.testing.assert_allclose(shares, live.probabilities(np.ones(3), action_mask=mask), atol=0.025)
    assert shares[3] == 0

    for seed in (0, 1):
        compiled.library.policy_seed(ctypes.c_uint64(seed))
        assert np.array_equal(compiled(**inputs)["action_amount"], found["action_amount"]) == (seed == 0)


def test_odd_keys_and_stems_stay_text_and_two_policies_share_a_program(small, tmp_path, unchecked):
    keys = ["*/ #error", "int", "größe", "a\nb", "$prefix"]
    odd = tiny_trpo(Sampler(spaces.Dict(dict.fromkeys(keys, BOX)), spaces.Dict({'1 "x"': ORDER["amount"]}))).policy
    odd.export(tmp_path / "2 größe-$code.v1.c")
    assert_acts_as(Compiled(tmp_path / "2 größe-$code.v1.c", "policy_2_gr__e__code_v1"), odd)

    small.export(tmp_path / "int.c")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "int.h"
        #include "2 größe-$code.v1.h"
        int main(void) {
            int_inputs in = {.observation = {1, 0, -1}};
            int_outputs out;
            int_step(&in, &out);
            printf("%.9g %d", out.action, out.valid);
        }
    """)
    subprocess.run([*GCC, *tmp_path.glob("*.c"), "-lm", "-o", tmp_path / "main"], check=True)
    printed = subprocess.check_output([tmp_path / "main"]).split()
    np.testing.assert_allclose(np.array(printed, float), [*small.act([1, 0, -1]), 1], atol=1e-6)


def test_buffers_that_are_too_large_for_the_stack_are_static(small, tmp_path, monkeypatch):
    monkeypatch.setattr(translation, "_MOST_STACK_BYTES", 10)
    small.export(tmp_path / "policy.c")
    assert "static float tmp" in (tmp_path / "policy.c").read_text()
    assert "one thread at a time" in (tmp_path / "policy.h").read_text()


@pytest.mark.parametrize("name", ["policy.c", "policy.h"])
def test_code_that_someone_wrote_is_not_replaced(name, small, tmp_path):
    (tmp_path / name).write_text("int mine;")
    with pytest.raises(FileExistsError, match=f"{name}, which tfrl did not write"):
        small.export(tmp_path / "policy.c")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["int mine;"]


@pytest.mark.parametrize("name", ['a"b.c', "a\nb.c", "a??-b.c", "policy.C"])
def test_names_that_c_cannot_use_are_refused(name, small, tmp_path):
    with pytest.raises(ValueError, match=r"cannot include|C\+\+"):
        small.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_earlier_export_is_replaced_whole_or_not_at_all(small, tmp_path, monkeypatch):
    def contents():
        return {each.name: each.read_bytes() for each in tmp_path.iterdir()}

    def fail(descriptor):
        raise OSError("The disk is full.")

    path = tmp_path / "policy.c"
    small.export(path, deterministic=False)
    earlier = contents()
    with monkeypatch.context() as patch:
        patch.setitem(translation._KEEPING_NAN, "tanhf(a)", "sinf(a)")
        with pytest.raises(ValueError, match="C file does not act as the policy does"):
            small.export(path)
    monkeypatch.setattr(writing, "find_compiler", lambda: None)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="no cc, gcc or clang"):
        patch.setattr(files.os, "fsync", fail)
        with pytest.raises(OSError, match="full"):
            small.export(path)
    assert contents() == earlier

    with pytest.warns(UserWarning, match="no cc, gcc or clang"):
        small.export(path)
    assert_acts_as(Compiled(path), small)
    assert "valid relies on NaN" in subprocess.run([*GCC, "-ffast-math", "-E", path], **CAPTURED).stderr
    (tmp_path / "policy.h").write_bytes(earlier["policy.h"])
    assert "belongs to another export" in subprocess.run([*GCC, "-E", path], **CAPTURED).stderr


def test_what_cannot_be_written_is_named(small, tmp_path, monkeypatch):
    def network():
        return keras.layers.Lambda(lambda x: tf.cond(tf.size(x) > 0, lambda: tf.sin(x), lambda: -x))

    with pytest.raises(ValueError, match=r"loop or branch.*unroll=True"):
        tiny_trpo(Sampler(BOX, BOX), network=network).policy.export(tmp_path / "policy.c")
    with pytest.raises(ValueError, match="both be called action_mask"):
        tiny_trpo(Sampler(BOX, spaces.Dict(mask=spaces.Discrete(2)), mask=[1, 1])).policy.export(tmp_path / "policy.c")
    with pytest.raises(ValueError, match="no empty arrays, and observation_1"):
        tiny_trpo(Sampler(spaces.Tuple([BOX, spaces.Box(0, 1, (0,))]), BOX)).policy.export(tmp_path / "policy.c")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "emx_onnx_cgen")
    with pytest.raises(ImportError, match=r"\[c\]"):
        small.export(tmp_path / "policy.c")
    assert not list(tmp_path.iterdir())
