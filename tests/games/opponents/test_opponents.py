"""Games as environments, opponents of every kind, simultaneous moves, and the way into OpenSpiel."""

import gymnasium
import numpy as np
import pettingzoo
import pyspiel
import pytest
from open_spiel.python import policy as openspiel_policies
from open_spiel.python.algorithms import evaluate_bots, expected_game_score, exploitability
from support.agents import iterate, tiny_bdq, tiny_trpo
from support.games import RELAY_REWARDS, CompiledRelay, RandomPolicy, RelayState, ZooRelay

import tfrl
from tfrl.games import TreeGame, game_as_env, openspiel_bot, openspiel_policy
from tfrl.games.hands import hands_of
from tfrl.games.registry import open_games, open_states

KUHN = pyspiel.load_game("kuhn_poker")
SEED = np.zeros(2, np.int32)


def opinionated(game):
    """A policy that is far from uniform."""
    sizes = {"memory_capacity": 1000, "reservoir_capacity": 1000, "exploitability_period": 0}
    policy = tfrl.NFSP(game, tfrl.NFSPConfig(hidden_sizes=(8,), num_envs=1, **sizes)).policy
    rng = np.random.default_rng(0)
    policy.model.set_weights([rng.normal(0, 0.7, each.shape) for each in policy.model.get_weights()])
    return policy


def hand_returns(env, action, steps):
    log = tfrl.collect(env, lambda observation, action_mask: action if action_mask[action] else 0, steps)
    return np.diff(np.cumsum(log["reward"])[log["terminated"]], prepend=0)


@pytest.mark.parametrize(
    "game", [CompiledRelay(), TreeGame(RelayState(), num_players=3, num_actions=2), ZooRelay], ids=["tf", "tree", "zoo"]
)
def test_a_seat_is_paid_all_that_comes_before_between_and_after_its_moves(game):
    env = game_as_env(game, lambda observation, player: player % 2, seat=1)
    assert isinstance(env, gymnasium.Env)
    assert env.reset(seed=0)[0] == [1]
    steps = [env.step(1)[1:3], env.step(0)[1:3]]
    assert steps == [(2 + 2 * 16, False), (128, True)]
    assert set(hand_returns(game_as_env(game, lambda _: 1, seat=None), 1, 60)) == set(2 * RELAY_REWARDS.sum(axis=0))


def test_a_compiled_seat_pays_the_same():
    env = game_as_env(CompiledRelay(), seat=2)
    assert isinstance(env, tfrl.envs.CompiledEnv)
    assert set(hand_returns(env, 1, 40)) == {4 * a + 32 * b + 2 * 256 for a in (1, 2) for b in (1, 2)}


class Walkover(RelayState):
    """If seat 0 opens with action 1, the hand is over."""

    def is_terminal(self):
        return self.moves == (1,) or super().is_terminal()


@pytest.mark.parametrize("opponent", [None, lambda observation: 1], ids=["compiled", "python"])
def test_a_hand_that_ends_before_the_seat_moves_still_counts(opponent):
    log = tfrl.collect(game_as_env(TreeGame(Walkover(), num_players=3, num_actions=2), opponent, seat=1), steps=20)
    forced = log["action_mask"].sum(axis=1) == 1
    assert forced.any() and log["terminated"][forced].all() and set(log["reward"][forced]) == {4}


@pytest.mark.parametrize("kind", ["live", "loaded", "openspiel", "bots"])
@pytest.mark.slow
def test_each_kind_of_opponent_earns_what_openspiel_works_out(kind, tmp_path):
    policy = opinionated("kuhn_poker")
    adapted = openspiel_policy(policy, KUHN)
    if kind == "loaded":
        policy.export(tmp_path / "export")
    opponent = {
        "live": lambda: policy,
        "loaded": lambda: tfrl.load_policy(tmp_path / "export"),
        "openspiel": adapted.to_tabular,
        "bots": lambda: [openspiel_bot(policy, KUHN, 0), None],
    }[kind]()
    bettor = openspiel_policies.TabularPolicy(KUHN)
    bettor.action_probability_array[:] = [0, 1]
    expected = expected_game_score.policy_value(KUHN.new_initial_state(), [adapted, bettor])[1]
    env = game_as_env("kuhn_poker", opponent, seat=1)
    assert isinstance(env, tfrl.envs.CompiledEnv) == (kind in ("live", "loaded"))
    returns = hand_returns(env, 1, 1000)
    assert abs(returns.mean() - expected) < 3 * returns.std() / len(returns) ** 0.5


@pytest.mark.parametrize("name", ["kuhn_poker(players=3)", "goofspiel(num_cards=3,imp_info=True)"])
def test_openspiel_finds_the_same_exploitability(name):
    policy = opinionated(name)
    adapted = openspiel_policy(policy, name)
    assert exploitability.nash_conv(adapted.game, adapted) == pytest.approx(tfrl.nash_conv(policy, name), abs=1e-5)


def test_the_adapted_policy_also_plays_the_simultaneous_game_itself():
    game = pyspiel.load_game("goofspiel(num_cards=3)")
    policy = opinionated(game)
    adapted = openspiel_policy(policy, game)
    at_once = expected_game_score.policy_value(game.new_initial_state(), adapted)
    in_turns = expected_game_score.policy_value(adapted.game.new_initial_state(), [adapted] * 2)
    np.testing.assert_allclose(at_once, in_turns, atol=1e-9)
    bots = [openspiel_bot(policy, game, seat) for seat in (0, 1)]
    assert sum(evaluate_bots.evaluate_bots(game.new_initial_state(), bots, np.random.default_rng(0))) == 0


@pytest.mark.parametrize(
    "game", ["matrix_rps", "goofspiel(num_cards=9)", lambda: pettingzoo.make("parallel", "classic/rps-v2")]
)
def test_no_seat_sees_a_move_of_the_same_turn(game):
    seen = []
    for action in (0, 1):
        hands = hands_of(open_games(game, 1))
        hands.deal(np.arange(1), SEED)
        hands.play(np.arange(1), np.array([action]), SEED)
        assert hands.turn.player == 1
        seen.append((hands.turn.observation[0].tolist(), hands.turn.action_mask.tolist()))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("name", ["phantom_ttt", "dark_hex", "connect_four", "leduc_poker", "oshi_zumo"])
def test_observations_are_the_states_own_tensors(name):
    hands = open_states(name, 1).hands
    hands.deal(np.arange(1), SEED)
    for _ in range(2):
        hands.play(np.arange(1), hands.turn.action_mask.argmax(axis=1), SEED)
        state = hands.tables[0].state
        informed = state.get_game().get_type().provides_information_state_tensor
        expected = state.information_state_tensor() if informed else state.observation_tensor()
        np.testing.assert_array_equal(hands.turn.observation[0][0], expected)
        assert hands.turn.action_mask[0].tolist() == state.legal_actions_mask()


class Diarist(pyspiel.Bot):
    def restart(self):
        self.history = []

    def inform_action(self, state, player, action):
        assert state.history() == self.history
        self.history.append(action)

    def step(self, state):
        assert state.history() == self.history
        self.history.append(1)
        return 1


def test_a_bot_is_told_each_move_once_and_only_takes_its_own_seat():
    policy = opinionated("kuhn_poker")
    bot = Diarist()
    assert tfrl.evaluate(policy, "kuhn_poker", opponent=bot, episodes=6).lengths[-1] == len(bot.history) - 2
    with pytest.raises(ValueError, match="No bot was made for seat 0"):
        tfrl.evaluate(policy, "kuhn_poker", opponent=openspiel_bot(policy, KUHN, 1), episodes=2)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"opponent played 5, but the legal actions are \[0, 1\]"):
        game_as_env("kuhn_poker", lambda observation: 5, seat=1).reset()
    with pytest.raises(ValueError, match="seat"):
        game_as_env("kuhn_poker", seat=2)
    with pytest.raises(ValueError, match="plays a game with 2 players"):
        game_as_env("leduc_poker", opinionated("kuhn_poker"))
    with pytest.raises(TypeError, match="only OpenSpiel's games"):
        game_as_env(CompiledRelay(), Diarist())


@pytest.mark.parametrize(("make", "game"), [(tiny_trpo, "kuhn_poker"), (tiny_bdq, "phantom_ttt")])
@pytest.mark.slow
def test_agents_train_on_a_batch_of_seats(make, game):
    env = game_as_env(game, opinionated(game), seat=None)
    agent = make(env, num_envs=4, rollout_length=32)
    assert 1 <= iterate(agent, 1)["episode_length"] <= 9
    assert set(tfrl.evaluate(agent.policy, env).returns) <= {-2, -1, 0, 1, 2}


@pytest.mark.slow
def test_the_approximate_exploitability_is_near_the_exact_one_also_where_payoffs_do_not_sum_to_zero():
    game = "matrix_pd"
    result = tfrl.approximate_exploitability(RandomPolicy(), game, hands=10_000)
    low, high = result.confidence_interval
    exact = tfrl.exploitability(RandomPolicy(), game)
    assert abs(result.mean - exact) < high - low < 0.25 and "lower bound" in repr(result)


def test_the_callback_measures_when_it_is_due(monkeypatch):
    monkeypatch.setattr(
        "tfrl.agents.exploiting.approximate_exploitability", lambda *given: tfrl.Evaluation(np.array(given[2:]), 0)
    )
    callback = tfrl.PeriodicExploitability("kuhn_poker", every=100, hands=6, seed=2)
    rows = [{"steps": steps, "new_steps": 60} for steps in (60, 120, 180)]
    for metrics in rows:
        callback(tfrl.NFSP("kuhn_poker"), metrics)
    np.testing.assert_array_equal([each["approximate_exploitability"] for each in rows], [np.nan, 4, np.nan])
