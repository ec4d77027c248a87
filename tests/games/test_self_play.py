import numpy as np
import pyspiel
import pytest
import tensorflow as tf
from support.games import CompiledRelay, RelayState, ZooRelay

import tfrl
from tfrl.core.errors import Flaw
from tfrl.games import KuhnPoker, TreeGame
from tfrl.games.registry import open_games
from tfrl.games.self_play import SelfPlay
from tfrl.games.trees import tree
from tfrl.math.seeds import make_seed

pytestmark = pytest.mark.usefixtures("eager")


class Script:
    """Plays given moves, [time][hand], and notes each hand's transitions as (seat, seen, action, reward, seen next)."""

    def __init__(self, games, moves):
        self.games, self.moves, self.notes = games, iter(moves), [[] for _ in range(games.num_envs)]

    def act(self, record, turn, live, seed):
        return tf.constant(next(self.moves))

    def observe(self, transitions, seat, real):
        for at in map(tuple, np.argwhere(real)):
            record, action, reward, following, ended = tf.nest.map_structure(
                lambda x, at=at: x.numpy()[at], transitions
            )
            seen, after = (np.asarray(self.games.turn(each).observation[0]).tolist() for each in (record, following))
            self.notes[at[0]].append((seat.numpy()[at], seen, action, reward, None if ended else after))


def play(task, moves):
    games = open_games(task, len(moves[0]))
    script = Script(games, moves)
    with games.bridge.original_errors():
        decisions, fault = SelfPlay(games).play(script, make_seed(0))
    found = [fault.code, fault.details["environment"], fault.details["step"]]
    return script.notes, int(decisions), [int(each) for each in found]


@pytest.fixture(params=["arrays", "python"])
def kuhn(request, monkeypatch):
    """Two hands side by side: bet, fold; and pass, bet, call."""
    if request.param == "python":
        monkeypatch.setattr(tree, "MAX_STATES", 10)
    task = KuhnPoker() if request.param == "arrays" else pyspiel.load_game("kuhn_poker")
    notes, decisions, _ = play(task, [[1, 0], [0, 1], [1, 1]])
    assert decisions == 5
    return notes


def test_after_bet_and_fold_each_player_gets_one_terminal_transition(kuhn):
    assert [(seat, action, reward, after) for seat, _, action, reward, after in kuhn[0]] == [
        (0, 1, 1, None),
        (1, 0, -1, None),
    ]


def test_after_pass_bet_and_call_the_first_players_next_state_is_its_own_next_decision(kuhn):
    opening, call, bet = kuhn[1]
    seat_and_card = opening[1][:5]
    assert opening == (0, [*seat_and_card, 0, 0, 0, 0, 0, 0], 0, 0, [*seat_and_card, 1, 0, 0, 1, 0, 0])
    won = 2 if np.argmax(seat_and_card[2:]) > np.argmax(bet[1][2:5]) else -2
    assert call == (0, opening[4], 1, won, None)
    assert (bet[0], *bet[2:]) == (1, 1, -won, None)


@pytest.mark.parametrize(
    "task", [lambda: TreeGame(RelayState(), num_players=3, num_actions=2), CompiledRelay, ZooRelay]
)
def test_each_of_three_players_collects_all_that_it_is_paid_between_its_own_decisions(task):
    notes, decisions, fault = play(task, [[0], [1], [0], [0], [1]])
    assert sorted(notes[0]) == [
        (0, [0], 0, 1 + 2 * 8 + 64, [3]),
        (0, [3], 0, 0, None),
        (1, [1], 1, 2 * 16, [2]),
        (1, [2], 0, 128, None),
        (2, [4], 1, 2 * 256, None),
    ]
    assert (decisions, fault) == (5, [0, 0, 0])


def test_what_a_finished_hand_gives_is_ignored():
    class Staggered(CompiledRelay):
        def reset(self, count, seed):
            return tf.constant([4, 2])

    notes, decisions, fault = play(Staggered, [[0, 0]] * 3)
    assert (notes[0], decisions, fault) == ([(2, [4], 0, 256, None)], 4, [0, 0, 0])


def test_a_hand_ends_at_max_turns():
    notes, _, _ = play(type("Short", (CompiledRelay,), {"max_turns": 2}), [[0], [0]])
    assert notes[0] == [(0, [0], 0, 1 + 8, None), (1, [1], 0, 16, None)]


def spoiled(field, value):
    """The relay, with a bad value in the second hand at time 3."""

    def spoil(record, state):
        if field not in record._fields:
            return record
        good = getattr(record, field)
        where = tf.reshape((state == 3) & [False, True], [2] + [1] * (good.shape.rank - 1))
        return record._replace(**{field: tf.where(where, value, good)})

    class Spoiled(CompiledRelay):
        def observe(self, state):
            return spoil(super().observe(state), state)

        def step(self, state, action, seed):
            return spoil(super().step(state, action, seed), state)

    return Spoiled()


@pytest.mark.parametrize(
    ("field", "value", "code", "time"),
    [
        ("observation", np.inf, Flaw.OBSERVATION, 3),
        ("action_mask", False, Flaw.MASK, 3),
        ("player", -1, Flaw.PLAYER, 3),
        ("rewards", np.nan, Flaw.REWARD, 4),
    ],
)
def test_a_bad_value_stops_the_play_before_it_reaches_a_transition(field, value, code, time):
    notes, _, fault = play(spoiled(field, value), [[0, 0]] * 5)
    assert fault == [code, 1, time]
    assert notes[1] and np.isfinite(tf.nest.flatten(notes)).all()


@pytest.mark.parametrize(
    ("method", "replacement", "error", "message"),
    [
        ("observe", lambda self, agent: np.array([np.nan]), tfrl.NonFiniteError, "observation of environment 0"),
        ("observe", lambda self, agent: np.zeros(2), ValueError, r"shape \(2,\)"),
        ("step", lambda self, action: self.rewards.update(b=np.inf), tfrl.NonFiniteError, "reward of .* at step 1"),
        ("step", lambda self, action: self.infos["a"]["action_mask"].fill(0), ValueError, "no legal action"),
        ("step", lambda self, action: self.terminations.update(a=True), ValueError, "_was_dead_step"),
        ("step", lambda self, action: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_python_game_raises_the_cause(method, replacement, error, message):
    with pytest.raises(error, match=message):
        play(type("Broken", (ZooRelay,), {method: replacement}), [[0]] * 5)


@pytest.mark.parametrize(
    ("method", "replacement", "message"),
    [
        ("observe", lambda self, state: state, "must return tfrl.games.Turn"),
        ("observe", lambda self, state: (state, [[0.0]], [[True]]), r"action_mask .* needs \(1, 2\)"),
        ("step", lambda self, state, *_: (state, [0.0], [False]), r"rewards .* needs \(1, 3\)"),
        ("step", lambda self, state, *_: ([0.5], [[0.0] * 3], [False]), "but reset"),
    ],
)
def test_a_compiled_game_that_breaks_the_protocol_is_told_how(method, replacement, message):
    with pytest.raises((TypeError, ValueError), match=message):
        play(type("Broken", (CompiledRelay,), {method: replacement}), [[0]] * 5)
