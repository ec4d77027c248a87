"""Recurrent agents. The reference is the policy that users hold, stepped one observation at a time."""

import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from support.agents import assert_identical, iterate, tiny_bdq, tiny_ppo, tiny_trpo, whole_state
from support.compiled_tasks import CompiledShop
from support.tasks import ORDER_MASK, Counter, Shop, obeys_order_mask

import tfrl
from tfrl.cli.stored import open_policy
from tfrl.math.seeds import make_seed

SEQUENCES = {"recurrent_size": 3, "sequence_length": 4, "burn_in": 1}
KEYS = {"info_keys": ("count",)}


def collect(agent):
    return agent._engine.collect(agent._engine.local.values[0], lambda: make_seed(0))()


def along_episode(policy, observations):
    """The state before each observation, and the probabilities at it."""
    state = policy.initial_state()
    for observation in observations:
        yield state, policy.probabilities(observation, state=state)
        _, state = policy.step(observation, state)


@pytest.mark.usefixtures("eager")
class TestEagerly:
    def test_the_state_runs_on_through_rollouts_restarts_with_episodes_and_outlasts_a_time_limit(self):
        task = gymnasium.vector.SyncVectorEnv([functools.partial(Counter, truncates=True)])
        agent = tiny_trpo(task, recurrent_size=3, rollout_length=3, scale_returns=False, gae_lambda=0.0)
        expected = [state for state, _ in along_episode(agent.policy, [[0], [1], [2], [3], [4]])]
        first, second, third = (collect(agent)[0] for _ in range(3))
        steps = tf.nest.map_structure(lambda *each: np.concatenate(each)[:, 0], first, second, third)
        assert steps.valid.tolist() == [1, 1, 1, 1, 0, 1, 1, 1, 1]
        np.testing.assert_allclose(steps.observation[-1][steps.valid, :3], expected[:4] * 2, atol=1e-6)
        np.testing.assert_allclose(steps.next_observation[-1][steps.valid, :3], expected[1:] * 2, atol=1e-6)

        critic, state = agent._spec.with_state(agent._critic), tf.zeros([1, 3])
        for count in range(5):  # The critic has a memory of its own, in the second half of the state.
            value, state = critic(agent._encoder((tf.constant([[float(count)]]), tf.concat([state * 0, state], 1))))
        target = agent._estimate_advantages(second, 0.99).value_target[0]
        assert float(target) == pytest.approx(1 + 0.99 * float(value[0, 0]), abs=1e-5)

    def test_the_trust_region_holds_along_whole_episodes(self):
        task = Counter(lambda taken, result: [result[0], float(taken % 3), *result[2:]])
        options = {"normalize_observations": False, "max_kl": 0.05, "cg_damping": 1e-3, "cg_iterations": 5}
        agent = tiny_trpo(task, recurrent_size=3, rollout_length=8, **options)

        def probabilities():
            return np.array([each for _, each in along_episode(agent.policy, [[0], [1], [2], [3]])])

        before, history, after = probabilities(), iterate(agent, 1), probabilities()
        assert history["kl"][0] == pytest.approx(np.sum(before * np.log(before / after)) / 4, abs=1e-5)
        assert 0.02 < history["kl"][0] <= 0.05

    @pytest.mark.parametrize("return_steps", [1, 2])
    def test_a_replayed_sequence_has_the_errors_of_stepping_from_its_stored_state(self, return_steps):
        options = {"normalize_observations": False, "standardize_rewards": False, "discount": 0.5}
        options |= {"averaged_updates": None}  # The policy is then the network that learns.
        task = Counter(lambda taken, result: [result[0], float(taken), *result[2:]], truncates=True)
        agent = tiny_bdq(task, **SEQUENCES, **options, rollout_length=9, return_steps=return_steps)
        local, model = agent._engine.local.values[0].state, agent.policy.model
        local.experience.add_rollout(collect(agent)[0])
        for each in (model, agent._target.model):  # Now the stored states are stale.
            each.set_weights([3 * weight for weight in each.get_weights()])
        seed = next(
            s for s in map(make_seed, range(99)) if local.experience.sample_sequences(1, s).steps.reward[0] == 3
        )
        steps = local.experience.sample_sequences(
            1, seed
        ).steps  # It observes 2 and 3, meets the time limit, and then 0, 1, 2.

        def values(observations, state):
            for observation in observations:
                q, state = model([tf.constant([[observation]], tf.float32), state])
                yield q.numpy()[0]

        q = [*values([2, 3, 4], steps.observation[-1][0]), *values([0, 1, 2, 3], tf.zeros([1, 3]))]
        targets = [4 + q[2].max() / 2, 5 + q[4].max() / 2, 6 + q[5].max() / 2, 7 + q[6].max() / 2]
        if return_steps == 2:
            targets[1:3] = 5 + targets[2] / 2, 6 + targets[3] / 2
        chosen = [q[at][action] for at, action in zip([1, 3, 4, 5], steps.action[1:, 0, 0].numpy(), strict=True)]
        assert float(agent._loss(local, seed)[0]) == pytest.approx(np.mean(np.subtract(targets, chosen) ** 2), 1e-5)

    def test_the_example_agent_trains_its_memory_with_mixed_actions(self):
        agent = tiny_ppo(Shop, recurrent_size=3, batch_size=12, **KEYS)
        kernel = next(each for each in agent.actor.weights if each.name == "recurrent_kernel")
        before = kernel.numpy()
        assert iterate(agent, 1)["info/count"] == 3 and (kernel.numpy() != before).all()


def layer():
    return keras.layers.Dense(4, "tanh")


@pytest.fixture(scope="module", params=["trpo", "bdq"])
def trained(request):
    """An agent that has every feature at once. TRPO runs eagerly with a worker process, and BDQ is compiled."""
    if request.param == "trpo":
        options = {"rollout_length": 5, "fisher_subsample": 2, "recurrent_size": 3}
        agent = tiny_trpo(Shop, num_envs=2, num_workers=1, network=layer, **options, **KEYS)
    else:
        options = {"num_envs": 32, "rollout_length": 5, "prioritized": True, "bins": 3, "return_steps": 2}
        agent = tiny_bdq(CompiledShop(), **options, **SEQUENCES, **KEYS)
    with agent:
        tf.config.run_functions_eagerly(request.param == "trpo")
        try:
            assert iterate(agent, 2)["info/count"].tolist() == [3, 3]
        finally:
            tf.config.run_functions_eagerly(False)
        yield agent


def test_an_export_steps_as_the_live_policy_does(trained, tmp_path):
    policy = trained.policy
    trained.save(tmp_path / "checkpoint")
    policy.export(tmp_path / "export")
    loaded, rebuilt = (open_policy(tmp_path / each, None, None, {}) for each in ("export", "checkpoint"))
    flatbuffer = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "export")).convert()
    runners = [
        loaded.saved.signatures["serving_default"],
        Interpreter(model_content=flatbuffer).get_signature_runner(),
    ]
    mask = np.array([ORDER_MASK] * 2, bool)
    state = policy.initial_state(2)
    states = [state, state]
    for observation in np.random.default_rng(0).uniform(0, 4, (6, 2, 2)).astype(np.float32):
        others = [each.step(observation, state, action_mask=mask) for each in (loaded, rebuilt)]
        action, state = policy.step(observation, state, action_mask=mask)
        np.testing.assert_equal(others, [(action, state)] * 2)
        outputs = [
            run(observation=observation, action_mask=mask, state=own) for run, own in zip(runners, states, strict=True)
        ]
        states = [each["state"] for each in outputs]
        extras = {f"action_extras_{index}": each for index, each in enumerate(action["extras"])}
        expected = {"action_mode": action["mode"], "action_amount": action["amount"], **extras, "state": state}
        for name, value in (expected | {"valid": [True] * 2}).items():
            np.testing.assert_array_equal(outputs[0][name], value)
            np.testing.assert_allclose(outputs[1][name], value, rtol=1e-6, atol=1e-6)
    bad = runners[1](observation=observation, action_mask=mask, state=state * np.float32([[np.nan], [1]]))
    assert bad["valid"].tolist() == [False, True] and np.isfinite(bad["state"]).all()
    unread = runners[1](observation=observation * np.nan, action_mask=mask, state=state)
    np.testing.assert_array_equal(unread["state"], state)
    action, _ = loaded.step(observation[0], state[0], action_mask=ORDER_MASK, deterministic=False, seed=0)
    assert obeys_order_mask(action) and list(action) == ["mode", "amount", "extras"]


def test_evaluation_restarts_the_state_with_each_episode(trained):
    plain = tfrl.evaluate(trained.policy, Shop, episodes=2).returns
    batched = tfrl.evaluate(trained.policy, gymnasium.vector.SyncVectorEnv([Shop]), episodes=2).returns
    np.testing.assert_allclose([*plain, *batched], plain[0], rtol=1e-6)


def test_a_state_is_asked_for_and_checked(trained):
    policy, observation = trained.policy, np.zeros(2)
    with pytest.raises(TypeError, match=r"policy\.step"):
        policy.act(observation)
    with pytest.raises(TypeError, match="state="):
        policy.probabilities(observation)
    with pytest.raises(ValueError, match=r"initial_state\(5\)"):
        policy.step(np.zeros((5, 2)), policy.initial_state())
    with pytest.raises(tfrl.NonFiniteError, match="state"):
        policy.step(observation, [0, np.nan, 0])


@pytest.mark.parametrize("trained", ["bdq"], indirect=True)
def test_a_run_resumes_exactly_in_mid_episode(trained, tmp_path):
    trained.save(tmp_path)
    iterate(trained, 2)
    later = whole_state(trained)
    trained.restore(tmp_path)
    assert whole_state(trained)["0/source/recurrent_state"].all()
    iterate(trained, 2)
    assert_identical(whole_state(trained), later)


def test_a_policy_without_memory_steps_too():
    policy = tiny_trpo(Counter).policy
    action, state = policy.step([[1], [2]], policy.initial_state(2))
    assert (action == policy.act([[1], [2]])).all() and state.shape == (2, 0)
    assert policy.step([1], policy.initial_state())[1].shape == (0,)


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="burn_in has no effect"):
        tfrl.BDQConfig(burn_in=2)
    with pytest.raises(ValueError, match="cannot hold a sequence"):
        tiny_bdq(Counter, **SEQUENCES, memory_capacity=30)


def test_two_devices_train_and_pool_their_measures(mirrored, eager):
    agent = tiny_trpo(CompiledShop(), strategy=mirrored, recurrent_size=3, **KEYS)
    history = iterate(agent, 1)
    assert history["info/count"] == 3 and history["kl"] > 0
