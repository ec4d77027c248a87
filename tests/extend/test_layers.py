"""A user's Keras layer, and Keras's global settings."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import assert_identical, iterate, shared_state, tiny_agent, tiny_bdq, tiny_trpo
from support.tasks import Sampler

import tfrl

AGENTS = {
    "trpo": lambda **options: tiny_trpo("Pendulum-v1", **options),
    "bdq": lambda **options: tiny_bdq(tfrl.envs.Pendulum(), rollout_length=16, learning_rate_half_life=99, **options),
    "nfsp": lambda **options: tfrl.NFSP("kuhn_poker", tiny_agent("nfsp").config, **options),
    "ppg": lambda **options: tfrl.PPG(
        tfrl.problems.LQR(horizon=1.0), tfrl.PPGConfig(method=tfrl.ppg.Euler(step=0.5), batch_size=2), **options
    ),
}


def kernels(name, strategy=None, **options):
    """Those of the user's layers in the policy and in what else learns, after an iteration."""
    made = []
    agent = AGENTS[name](network=lambda: made.append(keras.layers.Dense(4, **options)) or made[-1], strategy=strategy)
    start = [layer.get_weights()[0] for layer in made]
    iterate(agent, 1)
    pairs = [(before, layer.get_weights()[0]) for before, layer in zip(start, made, strict=True)]
    return [after for before, after in pairs if (after != before).any()]


@pytest.mark.parametrize("name", AGENTS)
def test_constraints_hold(name, eager):
    found = kernels(name, kernel_constraint="non_neg")
    # Beside the network that acts, these move: a critic, a best response, or the mean of the weights.
    assert len(found) == {"trpo": 3, "ppg": 1}.get(name, 2) and all(each.min() == 0 for each in found)


@pytest.mark.slow
def test_constraints_and_regularisers_mean_the_same_under_a_strategy(mirrored):
    def trained(strategy):
        problem = tfrl.problems.LQR(horizon=1.0, initial_states=lambda count, _: tf.ones([count, 2]))
        layer = lambda: keras.layers.Dense(4, kernel_constraint="non_neg", kernel_regularizer="l1")  # noqa: E731
        config = tfrl.PPGConfig(
            method=tfrl.ppg.Euler(step=0.5), batch_size=2, hidden_sizes=(), normalize=False, optimizer="adam"
        )
        agent = tfrl.PPG(problem, config, network=layer, strategy=strategy)
        agent.learn(3)
        return agent.policy.model.trainable_weights[0].numpy()

    plain = trained(None)
    for strategy in (tf.distribute.OneDeviceStrategy("CPU:0"), mirrored):
        placed = trained(strategy)
        np.testing.assert_allclose(placed, plain, atol=1e-6)
        assert placed.min() == 0


@pytest.mark.parametrize("name", AGENTS)
def test_regularisers_pull_the_weights(name, eager):
    plain, pulled = kernels(name), kernels(name, kernel_regularizer=keras.regularizers.L2(100.0))
    assert pulled and all(np.linalg.norm(a) < np.linalg.norm(b) for a, b in zip(pulled, plain, strict=True))


@pytest.mark.slow
def test_trpo_goes_on_learning_against_a_constraint():
    env = Sampler(spaces.Discrete(3), spaces.Discrete(2), reward=float)
    layer = lambda: keras.layers.Dense(8, kernel_constraint="non_neg", bias_constraint="non_neg")  # noqa: E731
    agent = tiny_trpo(env, network=layer, rollout_length=64, discount=0.0, cg_iterations=10, max_kl=0.01)
    history = iterate(agent, 20)
    assert history["kl"].max() <= 0.01 and (history["accepted_step"][:10] > 0).all()
    assert agent.policy.probabilities([0, 1, 2])[:, 1].min() > 0.9


class Penalised(keras.layers.Layer):
    def call(self, inputs):
        self.add_loss(keras.ops.sum(inputs))
        return inputs


@pytest.mark.parametrize("name", ["trpo", "ppg"])
@pytest.mark.parametrize(
    "layer", [lambda: keras.Sequential([keras.layers.Dense(2, activity_regularizer="l2")]), Penalised]
)
def test_losses_on_activity_are_refused_by_name(name, layer):
    with pytest.raises(ValueError, match="activity_regularizer or calls add_loss"):
        AGENTS[name](network=layer)


@pytest.fixture
def set_global_dtype():
    def change(policy):
        keras.config.set_dtype_policy(policy)
        keras.config.set_floatx(keras.config.dtype_policy().variable_dtype)

    yield change
    change("float32")


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.slow
def test_keras_global_dtype_changes_only_the_users_layers(name, set_global_dtype, eager):
    usual = AGENTS[name]()
    iterate(usual, 1)
    for policy in ("float64", "mixed_bfloat16"):
        set_global_dtype(policy)
        changed = AGENTS[name]()
        iterate(changed, 1)
        assert_identical(shared_state(usual), shared_state(changed))
        assert name == "ppg" or kernels(name)  # PPG refuses, by name, a layer of another dtype than its problem's.
