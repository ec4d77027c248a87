import numpy as np
import pytest
import tensorflow as tf

from tfrl import NFSPConfig
from tfrl.agents.nfsp.memories import Memories
from tfrl.agents.nfsp.players import AnticipatoryPlayers
from tfrl.games.registry import open_games
from tfrl.games.self_play import SelfPlay
from tfrl.math.seeds import make_seed

pytestmark = pytest.mark.usefixtures("eager")
HANDS = 4000
PASS, BET = [99.0, 0], [0.0, 99]


def play(game, *, values, logits, anticipation, epsilon=0.0):
    """The experience of players whose networks give constants: one row of each for every seat, or one for all."""
    games = open_games(game, HANDS)
    config = NFSPConfig(memory_capacity=40_000, reservoir_capacity=40_000)
    experience = [Memories(games.record_specs(), config) for _ in values]
    networks = [
        [lambda inputs, training, row=row: tf.tile([row], [len(inputs[-1]), 1]) for row in rows]
        for rows in (values, logits)
    ]
    players = AnticipatoryPlayers(
        games, *networks, experience, anticipation=anticipation, epsilon=epsilon, seed=make_seed(0)
    )
    SelfPlay(games).play(players, make_seed(1))
    return games, experience


def test_each_player_draws_its_policy_once_a_hand_and_only_best_responses_reach_the_reservoir():
    games, [own] = play("kuhn_poker", values=[PASS], logits=[BET], anticipation=0.3)
    observation, action = games.turn(own.memory["record"]).observation[0].numpy(), own.memory["action"]
    first_move, after_own_pass = ~observation[:, 5:].any(axis=1), observation[:, [5, 8]].all(axis=1)
    assert np.mean(action[first_move] == 0) == pytest.approx(0.3, abs=0.02)
    # Only the best response opens with a pass, so it must still be playing. The other seat draws by itself.
    assert not action[after_own_pass].any()
    assert after_own_pass.sum() / HANDS == pytest.approx(0.3 * 0.7, abs=0.02)
    assert own.reservoir["action"].tolist() == [0] * np.sum(action == 0)


def test_exploring_is_uniform_and_stays_out_of_the_reservoir():
    _, [own] = play("kuhn_poker", values=[PASS], logits=[PASS], anticipation=1.0, epsilon=0.4)
    assert own.memory["action"].mean() == pytest.approx(0.2, abs=0.02)
    assert len(own.reservoir) == len(own.memory) and not own.reservoir["action"].any()


def test_no_policy_plays_an_illegal_action():
    games, [own] = play("leduc_poker", values=[[9.0, 0, 5]], logits=[[5.0, 0, 300]], anticipation=0.5, epsilon=0.5)
    for table in (own.memory, own.reservoir):
        mask = games.turn(table["record"]).action_mask.numpy()
        assert not mask.all() and mask[np.arange(len(table)), table["action"]].all()


def test_seats_with_networks_of_their_own_keep_their_own_experience():
    games, experience = play("kuhn_poker", values=[PASS, BET], logits=[PASS, BET], anticipation=0.5)
    for seat, own in enumerate(experience):
        for table in (own.memory, own.reservoir):
            assert set(games.turn(table["record"]).player.numpy()) == set(table["action"]) == {seat}
