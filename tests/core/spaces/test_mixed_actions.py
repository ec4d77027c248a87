"""Dict and Tuple actions, and Boxes in any units."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats
from support.agents import tiny_bdq, tiny_trpo
from support.compiled_tasks import CompiledShop
from support.tasks import ORDER, ORDER_MASK, Sampler, Shop, obeys_order_mask

import tfrl
from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.masks import flat_mask
from tfrl.math.seeds import make_seed

NESTED_MASK = {
    "mode": np.int8([0, 1, 1]),
    "amount": None,
    "extras": (np.int8([1]), None, (np.int8([1, 1]), np.int8([0, 1]))),
}
HUGE = np.finfo(np.float32).max


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (15, 25, [15, 20, 22.5]),
        (-1e-20, 1e-20, [-1e-20, 0, 5e-21]),
        (1e30, 3e30, [1e30, 2e30, 2.5e30]),
        (0, np.inf, [0, 1, 1.5]),
        (-HUGE, -100, [-300, -200, -150]),
        (-HUGE, HUGE, [-1, 0, 0.5]),
        (7, 7, [7, 7, 7]),
    ],
)
def test_a_normalised_choice_is_measured_by_the_bounds_of_its_own_entry(low, high, expected):
    space = spaces.Box(np.float32([low, -1]), np.float32([high, 1]))
    decoded = actions_of(space, normalized=True).decode(tf.constant([[-1.0] * 2, [0] * 2, [0.5] * 2]))
    np.testing.assert_allclose(decoded, np.transpose([expected, [-1, 0, 0.5]]), rtol=1e-6)


def test_a_nested_mask_is_read_as_gymnasium_reads_it():
    assert flat_mask(NESTED_MASK, ORDER).tolist() == ORDER_MASK
    assert all(obeys_order_mask(ORDER.sample(mask=NESTED_MASK)) for _ in range(20))
    with pytest.raises(ValueError, match="entry 'mood'"):
        flat_mask({"mood": [1, 1, 1]}, ORDER)
    with pytest.raises(ValueError, match="needs 3 entries"):
        flat_mask({"mode": [1, 1]}, ORDER)


def test_the_joint_distribution_is_the_product_of_its_parts():
    actions = actions_of(spaces.Tuple([spaces.Discrete(3), spaces.Box(-9, 9, (2,))]))
    mask = tf.constant([[True, False, True]])

    def distribution(parameters, _=None):
        return actions.distribution(tf.split(parameters[None], [2, 2, 3], axis=1), mask)

    parameters = tf.constant([1, -2, 0.5, 0, 0, 9, np.log(3)], tf.float32)
    joint, normal = distribution(parameters), stats.norm([1, -2], np.exp([0.5, 0]))
    assert float(joint.log_prob(tf.constant([[0.0, 1, 2]]))[0]) == pytest.approx(
        normal.logpdf([0, 1]).sum() + np.log(0.75)
    )
    assert float(joint.entropy()[0]) == pytest.approx(normal.entropy().sum() + stats.entropy([1, 3]))
    assert {float(joint.sample(make_seed(seed))[0, 2]) for seed in range(12)} == {0, 2}
    vector = tf.range(7.0) / 3 - 1
    curvature = np.dot(vector, tfrl.math.fisher_vector_product(distribution, parameters, vector, None))
    assert float(joint.kl(distribution(parameters + 0.02 * vector))[0]) == pytest.approx(
        0.02**2 / 2 * curvature, rel=0.03
    )


def vector_of(mode, mask):
    return lambda: gymnasium.vector.SyncVectorEnv([lambda: Shop(mask)] * 2, autoreset_mode=mode)


@pytest.mark.parametrize(
    "task",
    [
        lambda: Shop(NESTED_MASK),
        vector_of("NextStep", NESTED_MASK),
        vector_of("SameStep", NESTED_MASK),
        vector_of("Disabled", np.int8(ORDER_MASK)),
    ],
)
def test_every_kind_of_environment_gets_legal_orders_and_gives_its_measures(task, eager):
    agent = tiny_trpo(task, num_envs=2, rollout_length=4, info_keys=("count", "is_success"))
    history = agent.learn(8)
    assert (history["info/count"], history["info/is_success"]) == (3, 1)
    result = tfrl.evaluate(agent.policy, task, episodes=3, info_keys=["count"])
    assert result.info["count"].tolist() == [3] * 3 and 50 < result.mean < 85


def test_a_compiled_environment_with_mixed_actions_conforms():
    tfrl.envs.check(CompiledShop(), steps=4)
    result = tfrl.evaluate(tiny_bdq(Shop).policy, CompiledShop(), episodes=2, info_keys=["count"])
    assert result.info["count"].tolist() == [3, 3]


def test_bins_go_to_the_boxes_in_order_and_masks_pass_them_by():
    actions = actions_of(ORDER, bins=(2, 3, 4))
    assert actions.sizes == (3, 2, 3, 2, 4, 2, 2) and actions.mask_sizes == (3, 2, 2, 2)
    legal = actions.legal(tf.constant([ORDER_MASK]) == 1)
    assert actions.unpad(legal)[0].numpy().tolist() == [0, 1, 1, *[1] * 5, 0, 1, *[1] * 4, 1, 1, 0, 1]
    action = actions.join(
        [each[0].numpy().tolist() for each in actions.decode_parts(tf.constant([[2, 1, 1, 1, 1, 0, 1]]))]
    )
    assert action == {"mode": 3, "amount": [25, 20], "extras": ([1], 3, [0, 1])}


def test_a_space_in_another_order_is_refused_since_its_masks_differ(tmp_path):
    parts = [("b", spaces.Discrete(2)), ("a", spaces.Discrete(2))]
    first, second = (Sampler(spaces.Discrete(1), spaces.Dict(each)) for each in (parts, parts[::-1]))
    agent = tiny_trpo(first)
    agent.save(tmp_path)
    with pytest.raises(tfrl.CheckpointError, match="action space"):
        tiny_trpo(second).restore(tmp_path)
    with pytest.raises(ValueError, match="policy acts in"):
        tfrl.evaluate(agent.policy, second)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Dict(a=spaces.Text(3)), "Text actions are not supported"),
        (spaces.Dict(), "empty"),
        (spaces.Dict({"a b": spaces.Discrete(2), "a_b": spaces.Discrete(2)}), "clashing"),
    ],
)
def test_a_space_that_cannot_be_chosen_from_is_named(space, message):
    with pytest.raises((TypeError, ValueError), match=message):
        actions_of(space)
