"""Whatever users do with their folders, no stored row or weight is gone, unless its own run has superseded it."""

import contextlib
import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, Phase, seed, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from support.logs import memory_of
from support.tasks import Lever

import tfrl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TINY = {"trunk_sizes": (3,), "head_sizes": (), "activation": "tanh", "batch_size": 2, "memory_capacity": 999}
PACE = {"num_envs": 1, "rollout_length": 2, "learning_starts": 0, "updates_per_step": 0.5, "target_period": None}


class Numbered(Lever):
    """No two of its steps have the same reward, so that rows and weights can be told apart."""

    def __init__(self, next_number, log_every):
        super().__init__()
        self.next_number = next_number
        self.log_every = log_every

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.sin(self.next_number() ** 2), *rest


class Stored(NamedTuple):
    kind: str
    weights: bytes
    rows: frozenset


def tensors(prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


class Folders(RuleBasedStateMachine):
    """It follows the weights by itself, and reads the files with TensorFlow alone."""

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.root = Path(self.scratch.name)
        self.numbers = itertools.count(1)
        self.histories = {}  # For each trained state of the weights, all that led to it, and itself.
        self.seen = set()

    def teardown(self):
        self.scratch.cleanup()

    def task(self, log_every):
        return lambda: Numbered(lambda: next(self.numbers), log_every)

    def new_agent(self, discount=0.9, log_every=100):
        agent = tfrl.BDQ(self.task(log_every), tfrl.BDQConfig(**TINY, **PACE, discount=discount))
        iterate = agent._iterate

        def weights():
            return agent.policy.model.trainable_weights[0].numpy().tobytes()

        def followed():
            history = self.histories.get(weights(), ())
            metrics = iterate()
            self.histories.setdefault(weights(), (*history, weights()))
            return metrics

        agent._iterate = followed
        return agent

    @initialize()
    def begin(self):
        self.agent = self.new_agent()
        self.learn("run", with_best=True)
        self.save()
        self.export("export")

    @rule(folder=st.sampled_from(["run", "other"]), with_best=st.booleans())
    def learn(self, folder, with_best):
        best = tfrl.PeriodicEvaluation(self.task(100), every=4, episodes=1, best_path=self.root / "best")
        options = {"callbacks": [best] if with_best else [], "checkpoint_seconds": 0}
        left = iter([False, True])
        options["callbacks"].append(lambda *_: next(left))
        try:
            self.agent.learn(999, run_dir=self.root / folder, **options)
        except tfrl.CheckpointError as error:
            assert "holds another run" in str(error)

    @rule(discount=st.sampled_from([0.9, 0.5]), log_every=st.sampled_from([100, 500]))
    def resume(self, discount, log_every):
        self.agent = self.new_agent(discount, log_every)
        self.learn("run", with_best=False)

    @rule(folder=st.sampled_from(["run", "saved"]), replay=st.sampled_from([False, None]))
    def restore(self, folder, replay):
        if (self.root / folder).exists():
            self.agent.restore(self.root / folder, replay=replay)
            self.learn("run", with_best=False)

    @rule(folder=st.sampled_from(["run", "other"]))
    def second_agent(self, folder):
        steps = self.agent.steps
        self.agent = self.new_agent()
        self.agent.learn(min(steps, 8))
        self.learn(folder, with_best=True)
        self.export("export")

    @rule()
    def preload(self):
        seen = np.zeros((2, 1), np.float32)
        ends = {"terminated": np.ones(2, bool), "truncated": np.zeros(2, bool)}
        rewards = np.sin(np.square([next(self.numbers), next(self.numbers)])).astype(np.float32)
        log = {"observation": seen, "action": np.arange(2), "reward": rewards, "next_observation": seen + 1}
        self.agent.preload(memory_of(**log, **ends))

    @rule()
    def save(self):
        self.agent.save(self.root / "saved")

    @rule(folder=st.sampled_from(["export", "best"]))
    def export(self, folder):
        self.agent.policy.export(self.root / folder)

    @rule(source=st.sampled_from(["run", "other"]))
    def rename(self, source):
        target = self.root / ("other" if source == "run" else "run")
        with contextlib.suppress(FileNotFoundError):
            target.rename(self.root / f"old-{next(self.numbers)}")
        with contextlib.suppress(FileNotFoundError):
            (self.root / source).rename(target)

    @invariant()
    def nothing_is_gone(self):
        present = set(self.stored())
        self.seen |= present
        for old in self.seen:
            assert any(self.stands_for(each, old) for each in present), (old.kind, sorted(old.rows))

    def stands_for(self, new, old):
        history = self.histories[new.weights]
        if old.kind == "export":
            # Any of the same run. Adam's first step has one size, so it takes two to tell runs apart.
            return new.kind == "export" and history[:2] == self.histories[old.weights][:2]
        return new.kind == "checkpoint" and old.weights in history and old.rows <= new.rows

    def stored(self):
        for index in self.root.rglob("shared.index"):
            rewards = tensors(index.with_name("replica-0"))["experience/rows/reward"]
            yield Stored("checkpoint", self.weights_in(index), frozenset(rewards.tolist()) - {0})
        for index in self.root.rglob("variables.index"):
            yield Stored("export", self.weights_in(index), frozenset())

    def weights_in(self, index):
        found = {np.asarray(each).tobytes() for each in tensors(index.with_suffix("")).values()}
        (weights,) = found & self.histories.keys()
        return weights


@pytest.fixture(autouse=True)
def short_iterations(eager, monkeypatch):
    monkeypatch.setattr(tfrl.BDQ, "iteration_steps", 1)


@pytest.mark.slow
def test_no_stored_row_or_weight_is_gone():
    # Shrinking would take many minutes, and Hypothesis prints the steps without it.
    quick = {"max_examples": 4, "stateful_step_count": 12, "phases": [Phase.generate]}
    run_state_machine_as_test(seed(8)(Folders), settings=settings(**quick, suppress_health_check=list(HealthCheck)))


def test_nor_on_a_walk_through_every_rule():
    folders = Folders()
    walk = [
        ("begin",),
        ("preload",),
        ("learn", "run", False),
        ("resume", 0.5, 500),
        ("restore", "run", False),
        ("save",),
        ("second_agent", "run"),
        ("save",),
        ("rename", "run"),
        ("learn", "run", True),
        ("export", "best"),
    ]
    for name, *arguments in walk:
        getattr(folders, name)(*arguments)
        folders.nothing_is_gone()
    folders.teardown()
