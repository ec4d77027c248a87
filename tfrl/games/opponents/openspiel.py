"""Handing a tfrl policy to OpenSpiel's tools."""

from typing import Annotated, Any

from tfrl.core.settings import Natural, Range, checked
from tfrl.games.opponents.players import require_fit
from tfrl.games.registry import GameTask, open_states
from tfrl.policies.policy import Policy


def openspiel_policy(policy: Policy, game: GameTask) -> Any:
    """A live or loaded policy as an `open_spiel.python.policy.Policy` for all seats of an OpenSpiel game."""
    games = open_states(game, 1)
    require_fit(policy, games, "policy")
    from tfrl.games.opponents.adapters import AdaptedPolicy

    return AdaptedPolicy(policy, games)


def openspiel_bot(policy: Policy, game: GameTask, player: int, seed: int = 0) -> Any:
    """The same as a `pyspiel.Bot` in the seat `player`, whose draws follow from `seed`."""
    adapted = openspiel_policy(policy, game)
    player = checked("player", player, Annotated[int, Range(0, adapted.game.num_players() - 1)])
    from tfrl.games.opponents.adapters import AdaptedBot

    return AdaptedBot(adapted, player, checked("seed", seed, Natural))
