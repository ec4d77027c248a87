"""OpenSpiel's bots and policies as opponents: their seats, their restarts, and the states that they are shown."""

import numpy as np
import pyspiel
import pytest
from open_spiel.python import policy as policies
from open_spiel.python.algorithms import evaluate_bots, mcts
from open_spiel.python.bots.policy import PolicyBot
from open_spiel.python.bots.uniform_random import UniformRandomBot

import tfrl
from tfrl.games import game_as_env, openspiel_bot, openspiel_policy

KUHN = pyspiel.load_game("kuhn_poker")
GOOFSPIEL = pyspiel.load_game("goofspiel(num_cards=3,imp_info=True,points_order=descending)")
GIN = pyspiel.load_game("gin_rummy")
THROWS = pyspiel.load_game("repeated_game(stage_game=matrix_rps(),num_repetitions=5)")


def lowest(observation, action_mask):
    return action_mask.argmax()


def match(game, opponent, hands=4):
    """The returns of `lowest`, whose seat rotates."""
    return tfrl.evaluate(lowest, game, episodes=hands, opponent=opponent).returns.tolist()


def uniform(seat):
    return pyspiel.make_uniform_random_bot(seat, 0)


def stateful(seat):
    return pyspiel.make_stateful_random_bot(KUHN, seat, 0)


def counter(seat):
    """It keeps the history of throws, and takes every second one for its own."""
    return pyspiel.make_roshambo_bot(seat, "freqbot2", 5)


def melder(seat):
    """It plans several moves ahead, and its get_policy uses one of them up."""
    return pyspiel.make_simple_gin_rummy_bot(GIN.get_parameters(), seat)


@pytest.mark.parametrize(
    ("game", "make"), [(GIN, melder), (KUHN, uniform), (KUHN, stateful), (GOOFSPIEL, uniform), (THROWS, counter)]
)
def test_a_bot_in_cpp_plays_its_own_seat_and_no_other(game, make):
    assert len(match(game, [make(0), make(1)])) == 4
    game_as_env(game, make(0), seat=1).reset(seed=0)
    with pytest.raises(ValueError, match="belongs to one seat"):
        match(game, make(0))
    with pytest.raises(ValueError, match="belongs to one seat"):
        game_as_env(game, make(1), seat=None)


@pytest.mark.parametrize("make", [uniform, stateful, lambda seat: UniformRandomBot(seat, np.random)])
@pytest.mark.parametrize("seats", [(1, 0), (0, 0), (0, 7)])
def test_a_bot_in_the_wrong_seat_is_refused_before_any_hand(make, seats):
    with pytest.raises(ValueError, match="No bot was made for seat"):
        game_as_env(KUHN, [make(each) for each in seats], seat=None)


def test_bots_without_a_seat_play_all_of_them():
    bettor = pyspiel.make_policy_bot(KUHN, 0, 0, pyspiel.PreferredActionPolicy([1, 0]))
    assert match(KUHN, bettor) == [-1] * 4
    search = pyspiel.MCTSBot(KUHN, pyspiel.RandomRolloutEvaluator(1, 0), 2, 20, 10, False, 0, False)
    assert len(match(KUHN, search)) == 4


class Recorder(pyspiel.Bot):
    """Plays its highest action, and notes every call."""

    def __init__(self, seat):
        super().__init__()
        self.player_id = seat
        self.calls = []

    def restart_at(self, state):
        self.calls.append(("restart_at", str(state)))

    def inform_action(self, state, player, action):
        self.calls.append(("inform_action", str(state), player, action))

    def inform_actions(self, state, actions):
        self.calls.append(("inform_actions", str(state), actions))

    def step(self, state):
        self.calls.append(("step", str(state)))
        return state.legal_actions(self.player_id)[-1]


def play_hand(env):
    _, info = env.reset(seed=0)
    ended = False
    while not ended:
        _, _, ended, _, info = env.step(lowest(None, info["action_mask"]))


@pytest.mark.parametrize("game", [pyspiel.load_game("tic_tac_toe"), GOOFSPIEL, THROWS], ids=str)
def test_a_bot_gets_the_calls_and_the_states_of_openspiels_own_loop(game):
    reference = Recorder(1)
    first = PolicyBot(0, np.random, policies.FirstActionPolicy(game))
    first.step = lambda state: state.legal_actions(0)[0]
    evaluate_bots.evaluate_bots(game.new_initial_state(), [first, reference], np.random)
    bot = Recorder(1)
    env = game_as_env(game, bot, seat=0)
    play_hand(env)
    play_hand(env)
    assert [call for call in bot.calls if call[0] != "inform_actions"] == 2 * reference.calls


def test_a_bot_hears_simultaneous_moves_together_and_only_after_its_own():
    bot = Recorder(1)
    play_hand(game_as_env("matrix_rps", bot, seat=0))
    assert [call[0] for call in bot.calls] == ["restart_at", "step", "inform_actions"]
    assert bot.calls[-1][2] == [0, 2]


def test_a_bot_cannot_change_the_hand():
    class Meddler(Recorder):
        def inform_action(self, state, player, action):
            state.apply_action(action)

    assert match("tic_tac_toe", [Meddler(0), Meddler(1)]) == match("tic_tac_toe", [Recorder(0), Recorder(1)])


def test_a_bot_that_two_environments_share_is_brought_back_to_each_hand():
    game = pyspiel.load_game("tic_tac_toe")
    bot = pyspiel.make_stateful_random_bot(game, 1, 0)  # It raises if its own state is not the one that it is shown.
    envs = [game_as_env(game, bot, seat=0) for _ in range(2)]
    infos = [env.reset(seed=0)[1] for env in envs]
    for _ in range(2):
        infos = [env.step(lowest(None, info["action_mask"]))[4] for env, info in zip(envs, infos, strict=True)]
    assert [info["action_mask"].sum() for info in infos] == [5, 5]


def test_policies_play_a_simultaneous_game_in_the_form_that_they_are_made_for():
    for game in (GOOFSPIEL, pyspiel.convert_to_turn_based(GOOFSPIEL)):
        table = policies.TabularPolicy(game)  # Its keys are those of one form.
        for row, mask in zip(table.action_probability_array, table.legal_actions_mask, strict=True):
            row[:] = np.eye(3)[2 - mask[::-1].argmax()]
        # The lowest card first wins only the last and smallest prize, and ties the second.
        assert match(GOOFSPIEL, table) == [-1] * 4
        assert match(GOOFSPIEL, [PolicyBot(seat, np.random, table) for seat in (0, 1)]) == [-1] * 4
    assert match(GOOFSPIEL, pyspiel.PreferredActionPolicy([2, 1, 0])) == [-1] * 4
    assert match(GOOFSPIEL, mcts.MCTSBot(game, 2, 200, mcts.RandomRolloutEvaluator(), random_state=np.random), 1)


def test_a_policy_for_another_game_is_refused():
    with pytest.raises(ValueError, match="made for kuhn_poker"):
        match("leduc_poker", policies.TabularPolicy(KUHN))
    with pytest.raises(ValueError, match="convert_to_turn_based"):
        match(GOOFSPIEL, pyspiel.UniformRandomPolicy(pyspiel.convert_to_turn_based(GOOFSPIEL)))
    policy = tfrl.NFSP(KUHN, tfrl.NFSPConfig(memory_capacity=1000, reservoir_capacity=1000)).policy
    with pytest.raises(ValueError, match="plays kuhn_poker, but the state is one of tic_tac_toe"):
        openspiel_policy(policy, KUHN).action_probabilities(pyspiel.load_game("tic_tac_toe").new_initial_state())
    with pytest.raises(ValueError, match="plays kuhn_poker"):
        match("leduc_poker", [openspiel_bot(policy, KUHN, seat) for seat in (0, 1)])
