import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.agents import assert_identical, iterate, logged_steps, shared_state, tiny_trpo
from support.tasks import Counter, at_step
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl
from tfrl.extend.runs.events import read_curves

pytestmark = pytest.mark.usefixtures("eager")


def test_learning_in_two_calls_equals_learning_in_one():
    whole, parts = tiny_trpo("Pendulum-v1"), tiny_trpo("Pendulum-v1")
    assert whole.learn(40)["steps"].tolist() == [18, 36, 54]
    assert [parts.learn(total)["steps"].tolist() for total in (1, 10, 4e1)] == [[18], [], [36, 54]]
    assert_identical(shared_state(whole), shared_state(parts))


def test_only_true_stops_a_run_and_every_callback_is_called():
    answers, calls = iter([1, "yes", None, True]), []
    agent = tiny_trpo(Counter())
    agent.learn(1000, callbacks=[lambda *_: next(answers), lambda agent, metrics: calls.append(metrics["steps"])])
    assert calls == [6, 12, 18, 24] and agent.steps == 24


def test_a_run_folder_holds_events_settings_and_the_latest_checkpoints(tmp_path):
    agent = tiny_trpo(Counter(), discount=0.5)
    history = agent.learn(
        18, run_dir=tmp_path, callbacks=[lambda _, metrics: metrics.update(own=7)], checkpoint_seconds=0
    )
    events = EventAccumulator(str(tmp_path), {"tensors": 0}).Reload()
    for tag in ("episode_return", "kl", "entropy", "surrogate_gain", "accepted_step", "explained_variance", "own"):
        assert [tf.make_ndarray(each.tensor_proto) for each in events.Tensors(tag)] == pytest.approx(history[tag])
    assert b"discount" in next(iter(events.PluginTagToContent("hparams").values()))
    settings = json.loads((tmp_path / "settings.json").read_text())
    assert tfrl.TRPOConfig.from_dict(settings["config"]) == agent.config
    assert settings["versions"]["tensorflow"] == tf.__version__
    assert sorted(each.name for each in (tmp_path / "checkpoints").iterdir()) == [f"step-{n:012}" for n in (12, 18)]


def test_the_curve_is_continuous_after_a_crash(tmp_path):
    def crash(_, metrics):
        if metrics["steps"] == 5 * 18:
            raise SystemExit

    tiny_trpo("CartPole-v1").learn(2 * 18, run_dir=tmp_path)
    with pytest.raises(SystemExit):
        tiny_trpo("CartPole-v1").learn(999, run_dir=tmp_path, callbacks=[crash])
    with max(tmp_path.glob("events*")).open("ab") as file:
        file.write(b"half a record")
    assert tiny_trpo("CartPole-v1").learn(3 * 18, run_dir=str(tmp_path))["steps"].tolist() == [54]
    assert logged_steps(tmp_path) == list(read_curves(tmp_path)["kl"]) == [18, 36, 54]


def test_the_progress_bar_shows_when_asked_and_not_in_a_pipe(capsys):
    agent = tiny_trpo(Counter())
    agent.learn(6)
    assert capsys.readouterr().err == ""
    agent.learn(12, progress=True)
    shown = capsys.readouterr().err
    assert "compiling" in shown and "100%" in shown and "episode_return=4" in shown


def test_periodic_evaluation_keeps_the_best_policy_also_over_a_resume(tmp_path):
    scores = iter([2.0, 5.0, 3.0, 4.0, 5.0, 6.0])  # A resume scores the best anew.

    def judge():
        reward = next(scores) / 4
        return Counter(lambda _, result: [result[0], reward, *result[2:]])

    agent, weights = tiny_trpo(Counter()), {}
    evaluation = tfrl.PeriodicEvaluation(judge, every=10, episodes=1, best_path=tmp_path)
    history = agent.learn(
        30, callbacks=[evaluation, lambda a, m: weights.update({a.steps: a.policy.model.get_weights()})]
    )
    np.testing.assert_array_equal(history["evaluation_return"], [np.nan, 2, np.nan, 5, 3])
    np.testing.assert_equal(evaluation.best_weights, weights[24])
    again = tfrl.PeriodicEvaluation(judge, every=6, episodes=1, best_path=tmp_path)
    agent.learn(36, callbacks=[again])
    assert again.best_score == 5
    kept = tfrl.load_policy(tmp_path).probabilities([2.0])
    agent.learn(999, callbacks=[again, tfrl.StopAtScore(5.5)])
    assert (agent.steps, again.best_score) == (42, 6)
    agent.policy.model.set_weights(weights[24])
    np.testing.assert_allclose(agent.policy.probabilities([2.0]), kept, rtol=1e-6)


def test_stop_at_score_reads_the_training_return_and_corrects_a_metric():
    assert tiny_trpo(Counter()).learn(999, callbacks=[tfrl.StopAtScore(4)])["steps"][-1] == 60
    with pytest.raises(ValueError, match="Did you mean 'entropy'"):
        tiny_trpo(Counter()).learn(6, callbacks=[tfrl.StopAtScore(1, metric="entropi")])


class Poisoned(tfrl.envs.Pendulum):
    def step(self, state, action, seed):
        step = super().step(state, action, seed)
        return step._replace(reward=step.reward / tf.constant([1.0, 1, 0]))


class Overflowing(keras.layers.Dense):
    def call(self, inputs):
        return super().call(inputs) + tf.sqrt(self.bias * 0)


@pytest.mark.parametrize(
    ("task", "network", "message"),
    [
        (Poisoned(), None, "reward of environment 2 at step 1"),
        (Counter(at_step(3, 0, np.float32([np.nan]))), None, "observation of environment 0 at step 3"),
        (Counter(), lambda: Overflowing(2), "after step 0 gave NaN or infinite gradient_norm"),
    ],
)
def test_a_bad_value_raises_and_leaves_the_state_untouched(task, network, message):
    agent = tiny_trpo(task, network=network)
    before = shared_state(agent)
    with pytest.raises(tfrl.NonFiniteError, match=message):
        agent.learn(100)
    assert_identical(before, shared_state(agent))


def test_progress_is_saved_when_an_environment_fails_and_training_can_go_on(tmp_path):
    agent = tiny_trpo(Counter(at_step(15, 1, np.inf)))
    with pytest.raises(tfrl.NonFiniteError):
        agent.learn(100, run_dir=tmp_path)
    assert [each.name for each in (tmp_path / "checkpoints").iterdir()] == ["step-000000000012"]
    assert iterate(agent, 1)["episode_length"] == [4]


def test_closing_closes_only_what_the_agent_made():
    made, own = [], Counter()
    with tiny_trpo(lambda: made.append(Counter()) or made[-1]) as agent, tiny_trpo(own):
        assert not any(each.closed for each in made)
    assert all(each.closed for each in made) and not own.closed and agent.policy.act([0]) in (0, 1)
    with pytest.raises(ValueError, match="closed"):
        agent.learn(1)


LAYER = keras.layers.Dense(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tfrl.TRPO(Counter, {"discount": 0.9}), "takes a TRPOConfig"),
        (lambda: tiny_trpo(Counter, seed=-1), "seed must be"),
        (lambda: tiny_trpo(Counter, network=LAYER), "function that returns a new Keras layer"),
        (lambda: tiny_trpo(Counter, network=lambda: LAYER), "one layer twice"),
        (
            lambda: tiny_trpo(Counter, strategy=tf.distribute.experimental.CentralStorageStrategy()),
            "CentralStorageStrategy",
        ),
        (lambda: tiny_trpo(Counter).learn(2.5), "total_steps must be"),
        (lambda: tiny_trpo(Counter).learn(5, callbacks=print), "callbacks must be a list"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
