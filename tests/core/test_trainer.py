import keras
import numpy as np
import pytest
import tensorflow as tf
from support.agents import as_number

from tfrl.core.devices.replicas import Replicas
from tfrl.core.graph.functions import graph_function
from tfrl.core.trainer import minibatches
from tfrl.extend import TargetNetwork, Trainer
from tfrl.math.seeds import make_seed


def line(start=0.0, **options):
    """y = w x."""
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer=keras.initializers.Constant(start), **options)
    return keras.Sequential([keras.Input([1]), layer])


def weight(model):
    return model.get_weights()[0].item()


def test_steps_on_two_devices_follow_the_mean_gradient_and_move_the_target(mirrored):
    replicas = Replicas(mirrored)
    with replicas.scope():
        model = line()
        target = TargetNetwork(model, line(9.0), period=2, rate=0.5)
        trainer = Trainer(model, keras.optimizers.SGD(9.0), target=target)

        def loss(goal, seed):
            return tf.reduce_sum(tf.square(model(tf.ones([1, 1])) - goal)), {"goal": tf.constant(goal)}

        def fit():
            goals = replicas.distribute([1.0, 3.0])
            return trainer.fit(loss, goals, updates=3, seed=make_seed(0), learning_rate=tf.constant(0.25))

        metrics = {name: as_number(each) for name, each in graph_function(fit, xla=False)().items()}
    # Each step halves the distance from 2: 0, 1, 1.5, 1.75.
    assert (weight(model), weight(target.model)) == (1.75, 0.75)
    assert metrics == pytest.approx({"loss": (5 + 2 + 1.25) / 3, "gradient_norm": 7 / 3, "goal": 2, "updates": 3})


def test_epochs_take_a_step_for_each_minibatch():
    model = line()
    trainer = Trainer([model, model], keras.optimizers.SGD(0.5), max_gradient_norm=0.1)
    data = Replicas(None).distribute([tf.ones([10, 1])])
    metrics = trainer.fit_epochs(
        lambda rows: -tf.reduce_sum(model(rows)), data, epochs=2, batch_size=4, seed=make_seed(0)
    )
    assert as_number(metrics["gradient_norm"]) == 4 and weight(model) == pytest.approx(2 * 3 * 0.5 * 0.1)


@pytest.mark.parametrize("size", [1, 12, 13])
def test_each_epoch_covers_every_row(size):
    epochs = minibatches(size, min(size, 4), 5, make_seed(0)).numpy().reshape(5, -1)
    assert all(set(epoch) == set(range(size)) for epoch in epochs)
    assert size == 1 or len(np.unique(epochs, axis=0)) > 2
