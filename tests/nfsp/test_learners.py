import numpy as np
import pytest
import tensorflow as tf
from support.games import CompiledRelay

from tfrl import NFSPConfig
from tfrl.games import Turn
from tfrl.games.registry import open_hands
from tfrl.graphs import graph_function
from tfrl.math.seeds import make_seed
from tfrl.nfsp.experience import Choice, Experience, Transition
from tfrl.nfsp.learners import AveragePolicy, BestResponse, best_values, q_targets
from tfrl.policies.networks import seeded_initializers
from tfrl.training.replicas import Replicas, Shards

SMALL = {"hidden_sizes": (16,), "memory_capacity": 1000, "reservoir_capacity": 1000}


def turns(times):
    return Turn(
        tf.zeros(len(times), tf.int32), (tf.constant(times, tf.float32)[:, None],), tf.ones([len(times), 2], bool)
    )


def made(kind, task=CompiledRelay, **settings):
    config, hands = NFSPConfig(**SMALL | settings), open_hands(task, 1)
    with seeded_initializers(0):
        return kind(hands, None, config), hands, Experience(hands.record_specs(), config)


def fit(learner, hands, experience, start, stop):
    span = tf.constant([start, stop], tf.float64)
    return graph_function(
        lambda: learner.fit(Replicas(None), Shards([hands]), Shards([experience]), span, make_seed(0)), xla=True
    )()


def test_targets_ignore_illegal_actions_and_stop_at_the_end_of_a_hand():
    values, mask = tf.constant([[1.0, 50, 3]] * 2), tf.constant([[True, False, True]] * 2)
    batch = Transition(None, None, tf.ones(2), None, tf.constant([False, True]))
    np.testing.assert_array_equal(q_targets(batch, best_values(values, values, mask), 0.5), [2.5, 1])
    np.testing.assert_array_equal(best_values(values, tf.constant([[2.0, 9, 1], [1, 9, 2]]), mask), [1, 3])


def test_the_average_policy_tends_to_the_shares_in_the_reservoir():
    settings = {"average_learning_starts": 3, "average_updates_per_step": 1, "average_batch_size": 4096}
    learner, hands, experience = made(AveragePolicy, average_learning_rate_decay_steps=500, **settings)
    experience.add_choices(Choice(turns([1, 1, 1]), tf.constant([0, 1, 0])), tf.ones(3, bool), make_seed(0))
    assert fit(learner, hands, experience, 0, 1000).updates == 1000
    np.testing.assert_allclose(tf.nn.softmax(learner.outputs(turns([1]))), [[2 / 3, 1 / 3]], atol=0.01)


@pytest.mark.parametrize("settings", [{}, {"optimizer": "adam", "double_q": True}], ids=["sgd", "double-adam"])
def test_q_learning_finds_the_values_of_a_chain(settings):
    settings |= {"learning_starts": 4, "updates_per_step": 1, "discount": 0.5, "learning_rate": 0.005}
    learner, hands, experience = made(BestResponse, **settings)
    rows = turns([0, 0, 1, 1]), [0, 1, 0, 1], [1.0, -1, 4, 2], turns([1] * 4), [False, True, True, True]
    experience.add_transitions(
        Transition(rows[0], *map(tf.constant, rows[1:3]), rows[3], tf.constant(rows[4])), [True] * 4
    )
    fit(learner, hands, experience, 0, 1500)
    np.testing.assert_allclose(learner.outputs(turns([0, 1])), [[1 + 0.5 * 4, -1], [4, 2]], atol=0.05)


@pytest.mark.parametrize("kind", [BestResponse, AveragePolicy])
def test_looking_results_up_gives_the_gradient_of_running_each_row(kind):
    learner, hands, experience = made(kind, "kuhn_poker", batch_size=50, average_batch_size=50)
    views, actions, flags = tf.range(24) % 12, tf.range(24) // 5 % 2, tf.range(24) % 3 == 0
    experience.add_transitions(Transition(views, actions, tf.range(24.0), views[::-1], flags), tf.ones(24, bool))
    experience.add_choices(Choice(views, actions), tf.ones(24, bool), make_seed(0))

    def gradients():
        with tf.GradientTape() as tape:
            loss = learner.loss(hands, experience, make_seed(1))
        return np.concatenate([np.ravel(each) for each in tape.gradient(loss, learner.model.trainable_variables)])

    looked_up = gradients()
    hands.of_records = lambda function, rows: lambda record: function(hands.turn(record))
    assert np.abs(looked_up).max() > 0.01
    np.testing.assert_allclose(looked_up, gradients(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        {"discount": 0.5},
        {"optimizer": "adam"},
        {"learning_rate": 0.01},
        {"learning_rate_decay_steps": 2},
        {"max_gradient_norm": 0.01},
        {"batch_size": 7},
        {"updates_per_step": 0.5},
        {"target_period": 100},
        {"double_q": True},
        {"learning_starts": 25},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_setting_of_the_best_response_changes_what_it_learns(change, eager):
    def learned(**settings):
        usual = {"learning_starts": 24, "updates_per_step": 1, "target_period": 2}
        learner, hands, experience = made(BestResponse, "kuhn_poker", **usual | settings)
        views, generator = tf.range(24) % 12, np.random.default_rng(0)
        rows = Transition(views, tf.range(24) // 12, generator.normal(size=24), views[::-1], views % 3 == 0)
        experience.add_transitions(rows, tf.ones(24, bool))
        fit(learner, hands, experience, 0, 4)
        return learner.model.get_weights()[-1].tolist()

    assert learned() != learned(**change)
