import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.envs import CartPole, Pendulum, Step


def broken(base=Pendulum, **methods):
    return type("Broken", (base,), methods)()


def stepping(change):
    return broken(step=lambda self, *arguments: change(Pendulum.step(self, *arguments)))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (broken(reset=lambda self, count, seed: tf.zeros([2])), "state from reset"),
        (broken(reset=lambda self, count, seed: tf.random.uniform([count, 2])), r"reset\(\) gave two results"),
        (broken(observe=lambda self, state: state), r"observation of Broken has shape \(7, 2\)"),
        (broken(observe=lambda self, state: 9 * Pendulum.observe(self, state)), "outside Box"),
        (broken(observe=lambda self, state: np.nan * Pendulum.observe(self, state)), "observation of environment 0"),
        (stepping(lambda step: step[:2]), "must return tfrl.envs.Step"),
        (stepping(lambda step: step._replace(reward=step.reward[:, None])), "reward of Broken has shape"),
        (stepping(lambda step: step._replace(reward=step.reward / 0)), "reward of environment 0 at step 1"),
        (stepping(lambda step: step._replace(terminated=step.reward)), "must be bool"),
        (stepping(lambda step: step._replace(state=tf.cast(step.state, tf.float64))), "must agree"),
        (stepping(lambda step: step._replace(reward=tf.random.uniform([7]))), r"step\(\) gave two results"),
        (stepping(lambda step: Step(step.state.numpy(), *step[1:])), "does not compile"),
        (broken(CartPole, action_mask=lambda self, state: state > 0), "needs 2 entries"),
        (broken(CartPole, action_mask=lambda self, state: state[:, :2] > 9), "no legal action"),
        (Pendulum, "instance"),
    ],
)
def test_a_breach_of_the_protocol_is_named(env, message):
    with pytest.raises((ValueError, TypeError, tfrl.NonFiniteError), match=message):
        tfrl.envs.check(env, steps=3)
