"""How large NFSP's updates are, and how frequent."""

from typing import NamedTuple

from tfrl.agents.nfsp.config import NFSPConfig
from tfrl.extend import GameBatch


class Pace(NamedTuple):
    """The settings of these names, as numbers."""

    batch_size: int
    updates_per_step: float
    average_batch_size: int
    average_updates_per_step: float


#: The luck of the deal puts a floor under exploitability, which large batches lower. They are cheap where a network can
#: run once on all of a game's views.
_OF_SMALL_GAMES = Pace(8192, 0.006, 8192, 0.001)
#: Elsewhere each row costs a pass through the network, and what is learned of one view must spread to many.
_OF_LARGE_GAMES = Pace(512, 1 / 32, 1024, 1 / 256)


def pace_of(config: NFSPConfig, games: GameBatch) -> Pace:
    """The config's settings, with a number that suits the game for each that is "auto"."""
    is_small = games.num_views is not None and games.num_views <= _OF_SMALL_GAMES.batch_size
    suited = _OF_SMALL_GAMES if is_small else _OF_LARGE_GAMES
    settings = {name: getattr(config, name) for name in Pace._fields}
    return suited._replace(**{name: value for name, value in settings.items() if value != "auto"})
