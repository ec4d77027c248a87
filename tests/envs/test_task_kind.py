"""A kind of task that tfrl lacks, added as docs/architecture.md says: examples with known best actions."""

import dataclasses

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from support.agents import assert_identical, whole_state

import tfrl
from tfrl import extend
from tfrl.core.reports import Report
from tfrl.core.spaces.actions import ContinuousActions
from tfrl.core.spaces.observations import Observations
from tfrl.envs.kind import EnvKind
from tfrl.envs.task_kind import Score, TaskKind, choose_kind
from tfrl.envs.task_record import TaskRecord
from tfrl.extend import evaluation
from tfrl.extend.config import Config
from tfrl.math.seeds import uniform
from tfrl.policies.evaluation import Evaluation


@dataclasses.dataclass
class Line:
    slope: float


class LineKind(TaskKind):
    has_state = False

    @classmethod
    def recognizes(cls, task):
        return isinstance(task, Line)

    def open(self, seed):
        return None

    def describe(self, source):
        box = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
        return extend.TaskSpec(Observations(box), ContinuousActions(box))

    def identify(self, source):
        return "Line", TaskRecord([self.task])

    def collect(self, source, local, steps, seed):
        x = uniform([8, 1], seed())
        return lambda: ((x, self.task.slope * x), Report.of(8))

    @classmethod
    def score(cls, policy, task, options):
        error = abs(policy.act(np.ones(1)).item() - task.slope)
        result = Evaluation(np.full(options.episodes, -error), np.ones(options.episodes, int))
        return Score(result, "Line", TaskRecord([task]))


class Imitator(extend.Agent):
    config_class = Config
    task_kinds = (LineKind, EnvKind)

    def build(self, spec):
        self.model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)])
        self.trainer = extend.Trainer(self.model, keras.optimizers.SGD(1.0))
        return extend.Parts(spec.policy(self.model, stochastic=False), {"model": self.model, "optimizer": self.trainer})

    def update(self, data, round):
        return self.trainer.fit(self.loss, data, updates=1, seed=round.seed)

    def loss(self, examples, seed):
        x, best = examples
        return tf.reduce_mean(tf.square(self.model(x) - best))


def test_a_new_kind_trains_resumes_and_scores_with_no_change_to_the_kit(tmp_path, monkeypatch, eager):
    monkeypatch.setattr(evaluation, "KINDS", (LineKind, *evaluation.KINDS))
    whole = Imitator(Line(3.0))
    assert tfrl.evaluate(whole.policy, Line(3.0)).mean < -1
    whole.learn(96)
    assert tfrl.evaluate(whole.policy, lambda: Line(3.0)).mean == pytest.approx(0, abs=0.01)

    Imitator(Line(3.0)).learn(24, run_dir=tmp_path)
    resumed = Imitator(lambda: Line(3.0))
    assert resumed.learn(96, run_dir=tmp_path)["steps"][0] == 32
    assert_identical(whole_state(resumed), whole_state(whole))


def test_the_task_that_was_made_to_choose_a_kind_is_the_first_to_be_used():
    made = []

    def make():
        made.append(gymnasium.make("CartPole-v1"))
        return made[-1]

    kind, task = choose_kind([LineKind, EnvKind], make)
    assert kind is EnvKind
    assert [task(), task()] == made
    assert len(made) == 2


def test_the_last_kind_gets_a_task_that_none_recognises():
    assert choose_kind([LineKind, EnvKind], 7) == (EnvKind, 7)
