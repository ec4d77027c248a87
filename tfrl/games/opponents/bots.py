"""OpenSpiel's policies and bots as players. They read its states, and a bot may remember its hand."""

import random
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.games.batches import GameBatch
from tfrl.games.hands import Hands
from tfrl.games.openspiel import is_openspiel_game, is_simultaneous
from tfrl.games.openspiel_states import History, Move, ShownGame
from tfrl.games.opponents.player import Player, draw

if TYPE_CHECKING:
    import pyspiel

_ONE_FOR_EACH_SEAT = "A bot belongs to one seat. Pass a list with a bot for each seat that it may have, in their order."
_IN_TURNS = "If it is made for the game in turns, pass pyspiel.convert_to_turn_based(game) as the game."
_REHEARSED_MOVES = 200

#: For the id of each bot, the follower that spoke to it last.
_LAST_FOLLOWER: "weakref.WeakValueDictionary[int, _Follower]" = weakref.WeakValueDictionary()


class OpenSpielPolicy(Player):
    """An OpenSpiel policy, written in Python or in C++."""

    reads_states = True

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._in_turns = _plays_in_turns(policy)

    def take_seats(self, games: GameBatch, seats: Sequence[int]) -> None:
        own: Any = getattr(self._policy, "game", None)
        sizes = (games.num_players, games.num_actions)
        if is_openspiel_game(own) and (own.num_players(), own.num_distinct_actions()) != sizes:
            raise ValueError(f"The OpenSpiel policy is made for {own}, but this game is {games.name}.")

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        masks = hands.turn.action_mask[rows]
        table = np.zeros(masks.shape)
        for probabilities, row in zip(table, rows, strict=True):
            history = _table(hands.games, row).history(in_turns=self._in_turns)
            state = history.state
            seat = int(hands.turn.player[row])
            given = self._probabilities(state.clone(), seat)
            if not given or not all(0 <= action < len(probabilities) for action in given):
                remedy = _IN_TURNS if state.is_simultaneous_node() else "It must be made for this game."
                raise ValueError(f"The OpenSpiel policy gives {given} after the moves {state.history()}. {remedy}")
            probabilities[list(given)] = list(given.values())
        return draw(table, masks, generator)

    def _probabilities(self, state: "pyspiel.State", seat: int) -> dict[int, float]:
        import pyspiel

        if not state.is_simultaneous_node():
            return self._policy.action_probabilities(state)
        if type(self._policy).__module__ == pyspiel.__name__:  # Its action_probabilities takes no seat.
            return dict(pyspiel.Policy.get_state_policy(self._policy, state, seat))
        return self._policy.action_probabilities(state, seat)


class Bots(Player):
    """One OpenSpiel bot for all seats, or a list with one for each."""

    reads_states = True
    one_hand_at_a_time = True

    def __init__(self, bots: Any) -> None:
        self._bots = bots
        self._followers: weakref.WeakKeyDictionary[ShownGame, dict[int, _Follower]] = weakref.WeakKeyDictionary()

    def take_seats(self, games: GameBatch, seats: Sequence[int]) -> None:
        import pyspiel

        table = _table(games, 0)
        is_list = isinstance(self._bots, list | tuple)
        bots = self._bots if is_list else [self._bots] * games.num_players
        if len(bots) != games.num_players:
            raise ValueError(f"{games.name} has {games.num_players} seats. Give one bot, or a list of one for each.")
        for seat in seats:
            if not isinstance(bots[seat], pyspiel.Bot) or _stated_seat(bots[seat]) not in (None, seat):
                raise _wrong_seat(seat)
        if not is_list and len(seats) > 1 and not _may_change_seats(self._bots, table.own_game):
            raise ValueError(f"This bot does not tell its seat, and it would get {len(seats)}. {_ONE_FOR_EACH_SEAT}")
        for seat in seats:
            if _can_be_probed(bots[seat]):
                _rehearse(bots[seat], table.own_game, seat)
        if table not in self._followers:
            # A bot that has several seats must hear of each move only once.
            by_bot = {id(bots[seat]): _Follower(bots[seat], table) for seat in seats}
            table.listeners += [each.follow for each in by_bot.values()]
            self._followers[table] = {seat: by_bot[id(bots[seat])] for seat in seats}

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> list[int]:
        seat = int(hands.turn.player[0])
        table = _table(hands.games, 0)
        follower = self._followers[table][seat]
        return [follower.ask(seat)]


class _Follower:
    """Keeps a bot up with the hands of one table, as OpenSpiel's own `evaluate_bots` does."""

    def __init__(self, bot: "pyspiel.Bot", table: ShownGame) -> None:
        self._bot = bot
        self._table = weakref.proxy(table)  # The table holds its followers.
        self._in_turns = _plays_in_turns(bot)
        self._history: History | None = None
        self._known = 0  # how many of the moves the bot knows

    def follow(self) -> None:
        """Tells the bot what is new. If it has played at another table in between, that is the whole hand."""
        history = self._table.history(in_turns=self._in_turns)
        is_new_hand = history is not self._history
        has_played_elsewhere = _LAST_FOLLOWER.get(id(self._bot)) is not self
        if is_new_hand or has_played_elsewhere:
            _LAST_FOLLOWER[id(self._bot)] = self
            self._history = history
            self._known = 0
            _restart(self._bot, history.start)
        for move in history.moves[self._known :]:
            _inform(self._bot, move)
        self._known = len(history.moves)

    def ask(self, seat: int) -> int:
        """The bot's move, which must be played next."""
        self.follow()
        state = self._table.history(in_turns=self._in_turns).state
        if _can_be_probed(self._bot):
            _require_own_turn(self._bot, state, seat)
        action = self._bot.step(state.clone())
        # A bot is not told of its own move, unless that is part of a joint one.
        if not state.is_simultaneous_node():
            self._known += 1
        return action


def _restart(bot: "pyspiel.Bot", start: "pyspiel.State") -> None:
    """OpenSpiel's loop in C++ calls `restart`, and that in Python `restart_at`, so a bot may rely on either."""
    import pyspiel

    bot.restart()
    is_inherited = getattr(bot.restart_at, "__func__", None) is pyspiel.Bot.restart_at.__func__
    if not is_inherited:
        bot.restart_at(start.clone())


def _inform(bot: "pyspiel.Bot", move: Move) -> None:
    if isinstance(move.action, list):
        bot.inform_actions(move.state.clone(), list(move.action))
    else:
        bot.inform_action(move.state.clone(), move.state.current_player(), move.action)


def _rehearse(bot: "pyspiel.Bot", game: "pyspiel.Game", seat: int) -> None:
    """Plays a random hand up to the first decision of `seat`, and raises if the bot has no move there."""
    table = ShownGame(game)
    table.listeners.append(_Follower(bot, table).follow)
    table.deal(0)
    generator = random.Random(0)
    for _ in range(_REHEARSED_MOVES):
        if table.state.is_terminal():
            table.deal(generator.getrandbits(31))
        elif table.state.current_player() == seat:
            _require_own_turn(bot, table.history(in_turns=False).state, seat)
            return
        else:
            table.play(generator.choice(table.state.legal_actions()))


def _require_own_turn(bot: "pyspiel.Bot", state: "pyspiel.State", seat: int) -> None:
    """In a seat that is not its own, a C++ bot's `step` may draw from an empty list, which ends the process."""
    import pyspiel

    try:
        policy = bot.clone().get_policy(state)  # A clone, since some bots take this for their move.
    except pyspiel.SpielError as error:
        raise _wrong_seat(seat) from error
    actions = {action for action, _ in policy}
    if not actions or not actions <= set(state.legal_actions(seat)):
        raise _wrong_seat(seat)


def _wrong_seat(seat: int) -> ValueError:
    return ValueError(f"No bot was made for seat {seat} of this game. {_ONE_FOR_EACH_SEAT}")


def _stated_seat(bot: "pyspiel.Bot") -> int | None:
    seat: Any = getattr(bot, "player_id", None)
    if callable(seat):
        return seat()
    return seat


def _hides_seat(bot: "pyspiel.Bot") -> bool:
    """Whether it comes from one of OpenSpiel's C++ factories, which take a seat that cannot be read back."""
    import pyspiel

    return type(bot) is pyspiel.Bot


def _can_be_probed(bot: "pyspiel.Bot") -> bool:
    return _hides_seat(bot) and bot.provides_policy() and bot.is_clonable()


def _may_change_seats(bot: "pyspiel.Bot", game: "pyspiel.Game") -> bool:
    """A hidden seat shows only in a bot's policy, and only where the other seats have no legal action."""
    return not _hides_seat(bot) or (_can_be_probed(bot) and not is_simultaneous(game))


def _plays_in_turns(player: object) -> bool:
    """Whether a policy or a bot is made for a game in turns, as those of CFR and of tree search have to be."""
    import pyspiel

    if isinstance(player, pyspiel.MCTSBot | pyspiel.ISMCTSBot):
        return True
    # OpenSpiel's protocol has no way to ask a bot. Its PolicyBot keeps a `_policy`, and its searches a `_game`.
    source = getattr(player, "_policy", player)
    game = getattr(player, "game", None) or getattr(player, "_game", None) or getattr(source, "game", None)
    return is_openspiel_game(game) and not is_simultaneous(game)


def _table(games: Any, row: int) -> ShownGame:
    return games.hands.tables[row]
