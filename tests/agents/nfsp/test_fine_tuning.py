import numpy as np
import pytest

import tfrl


@pytest.mark.slow
def test_an_inherited_average_policy_is_not_forgotten(tmp_path):
    config = tfrl.NFSPConfig(num_envs=1024, hidden_sizes=(8,), memory_capacity=10_000, reservoir_capacity=50_000)
    old = tfrl.NFSP("matrix_pd", config)
    # It mostly cooperates, which no best response does.
    *others, _ = old.policy.model.get_weights()
    old.policy.model.set_weights([*others, np.log([0.9, 0.1])])
    old.policy.export(tmp_path / "export")
    new = tfrl.NFSP("matrix_pd", config)
    new.start_from(tmp_path / "export")
    new.learn(60 * 1024, progress=False)
    observation = tfrl.games.registry.open_tree("matrix_pd").tree.observations[0]
    # Ten rounds give 20,480 inherited rows. In the other fifty, the best response's decisions are defections.
    expected = 0.9 * 20_480 / (20_480 + 50 * 2048 * config.anticipation)
    assert new.policy.probabilities(observation, player=0)[0] == pytest.approx(expected, abs=0.07)
