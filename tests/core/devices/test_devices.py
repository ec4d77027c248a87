"""Placement, and what a GPU could run. TensorFlow lists its GPU kernels on a CPU too."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import AGENTS, tiny_agent, tiny_bdq, tiny_trpo
from support.costs import Throttle
from support.games import ZooRelay
from support.loops import lag
from support.tasks import Sampler, Shop
from tensorflow.python.framework import kernels

import tfrl
from tfrl.core.devices.replicas import Replicas

#: Python itself, and what the runtime turns into other operations before it places them.
NOT_KERNELS = {"PyFunc", "Placeholder", "EnsureShape"}


def test_a_device_scope_holds_with_a_run_folder(tmp_path):
    with tf.device("CPU:1"):
        agent = tiny_agent("ppg")
        agent.learn(1, run_dir=tmp_path)
    assert agent.learn(2, run_dir=tmp_path)["steps"] == 2 and np.isfinite(agent.policy.act(np.ones(5))).all()
    assert all(each.value.device.endswith("CPU:1") for each in agent.policy.model.weights)


@functools.cache
def constraints(operation, devices):
    found = [each for each in kernels.get_registered_kernels_for_op(operation).kernel if each.device_type in devices]
    return [{each.name: set(each.allowed_values.list.type) for each in kernel.constraint} for kernel in found]


def lacking_kernels(function):
    """The operations of a concrete function, with their dtypes, that neither TensorFlow nor XLA has for a GPU."""
    graph = function.graph.as_graph_def()
    library, seen, lacking = {each.signature.name: each for each in graph.library.function}, set(), set()

    def visit(nodes, compiled):
        for node in nodes:
            types = {name: {each.type, *each.list.type} - {0} for name, each in node.attr.items()}
            kinds = constraints(node.op, ("XLA_GPU_JIT",) if compiled else ("GPU", "DEFAULT"))
            if node.op not in NOT_KERNELS and not any(
                all(types[name] <= kind[name] for name in kind) for kind in kinds
            ):
                lacking.add(
                    (node.op, compiled, *sorted(tf.as_dtype(each).name for each in set().union(*types.values())))
                )
            for name in (callee.name for each in node.attr.values() for callee in [each.func, *each.list.func]):
                inner = name and (compiled or library[name].attr["_XlaMustCompile"].b)
                if name and (name, inner) not in seen:
                    seen.add((name, inner))
                    visit(library[name].node_def, inner)

    visit(graph.node, function.function_def.attr["_XlaMustCompile"].b)
    return lacking


def pictures(action_space, mask=None):
    seen = spaces.Dict(image=spaces.Box(0, 255, (9, 9), np.uint8), kind=spaces.Discrete(3), speed=spaces.Box(0, 1))
    return lambda: Sampler(seen, action_space, mask)


CASES = {
    **{name: functools.partial(tiny_agent, name) for name in AGENTS},
    "trpo on images": lambda: tiny_trpo(pictures(spaces.MultiDiscrete([2, 3]), [1] * 5), fisher_subsample=2),
    "bdq on images": lambda: tiny_bdq(pictures(spaces.Discrete(3), [1] * 3), prioritized=True, return_steps=2),
    "trpo with memory": lambda: tiny_trpo(Shop, recurrent_size=2, info_keys=["count"]),
    "trpo with limits": lambda: tiny_trpo(Throttle, cost_limits={"fuel": 1.0, "time": 1.0}),
    "bdq with memory": lambda: tiny_bdq(Shop, recurrent_size=2, prioritized=True, return_steps=2),
    "bdq by single steps": lambda: tiny_bdq(pictures(spaces.Box(-1, 1)), rollout_length=1),
    "nfsp in python": lambda: tfrl.NFSP(ZooRelay, tiny_agent("nfsp").config),
    "ppg by quadrature": lambda: tiny_agent("ppg", method=tfrl.ppg.Quadrature()),
    "ppg on a loop": lambda: tfrl.PPG(lag(noise=0.1, constraints=lambda t, x, u, p: x - 2)),
    "ppg by windows": lambda: tiny_agent("ppg", window=1.0),
    "ppg by interpolating": lambda: tiny_agent("ppg", method=tfrl.ppg.Interpolating()),
    **{
        f"{name} on two devices": lambda name=name: tiny_agent(
            name, strategy=tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        )
        for name in AGENTS
    },
}


@pytest.mark.parametrize(
    "name", [name if name in AGENTS else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_every_operation_in_training_has_a_gpu_kernel(name):
    agent = CASES[name]()
    if isinstance(agent, tfrl.PPG):
        agent.task_kind._retrace_if_resized(agent._engine)
    with agent._engine.replicas.scope():
        assert lacking_kernels(agent._engine.program.get_concrete_function()) == set()


@pytest.mark.parametrize("kind", [tfrl.Memory, tfrl.PrioritizedMemory, tfrl.Reservoir])
def test_every_operation_of_a_memory_has_a_gpu_kernel(kind):
    dtypes = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
    fields = {f"of_{each}": tf.TensorSpec([2], each) for each in dtypes}
    memory = kind(5, fields)

    @tf.function(autograph=False)
    def use(rows):
        memory.add(rows)
        return memory.sample(3)

    assert lacking_kernels(use.get_concrete_function(fields)) == set()


def test_the_check_finds_what_a_gpu_lacks():
    bytes_listed = tf.function(lambda: tf.TensorArray(tf.uint8, 1).write(0, tf.zeros(2, tf.uint8)).stack())
    assert ("TensorListSetItem", False, "uint8") in lacking_kernels(bytes_listed.get_concrete_function())


def test_a_gpu_that_tensorflow_cannot_see_is_pointed_out(monkeypatch, recwarn):
    monkeypatch.setattr("tfrl.core.devices.replicas.installed_gpus", lambda: ["GPU-0"])
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    for visible, count in [("", 0), ("-1", 0), ("0", 1)]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        Replicas(None)
        assert sum("[gpu]" in str(each.message) for each in recwarn) == count
