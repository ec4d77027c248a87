"""A tfrl policy as an OpenSpiel policy and bot. Importing this needs OpenSpiel."""

from typing import cast

import numpy as np
import pyspiel
from open_spiel.python import policy as openspiel

from tfrl.games.game import Turn
from tfrl.games.hands import PythonGameBatch
from tfrl.games.openspiel import is_simultaneous, tensor_size
from tfrl.games.openspiel_states import ShownGame
from tfrl.games.opponents.players import played_probabilities
from tfrl.policies.policy import Policy


class AdaptedPolicy(openspiel.Policy):
    """Its `game` has turns. It also answers for a state of the simultaneous game that this was converted from."""

    def __init__(self, policy: Policy, games: PythonGameBatch) -> None:
        super().__init__(games.game, list(range(games.num_players)))
        self._policy = policy
        self._table = cast(ShownGame, games.hands.tables[0])
        self._layouts = {_layout(self.game), _layout(self._table.own_game)}

    def action_probabilities(self, state: pyspiel.State, player_id: int | None = None) -> dict[int, float]:
        game = state.get_game()
        if _layout(game) not in self._layouts:  # OpenSpiel's observer would read it as one of its own game's.
            raise ValueError(f"This policy plays {self._table.name}, but the state is one of {game}.")
        if state.is_chance_node() or state.is_terminal():
            return {}
        if player_id is None and state.is_simultaneous_node():
            raise ValueError("All players move in this state, so action_probabilities needs a player_id.")
        player = state.current_player() if player_id is None else player_id
        legal = state.legal_actions(player)
        if not legal:
            return {}
        if is_simultaneous(game):
            state = self._in_turns(state, player)
        mask = np.isin(np.arange(self._table.num_actions), legal)
        observation = np.array([self._table.read(state, player)], np.float32)
        turn = Turn(np.array([player]), observation, mask[None])
        [probabilities] = played_probabilities(self._policy, turn)
        return dict(zip(legal, probabilities[legal].tolist(), strict=True))

    def _in_turns(self, state: pyspiel.State, player: int) -> pyspiel.State:
        """The converted game at `player`'s share of this move. What those before it play is hidden, so any will do."""
        turns = self.game.new_initial_state()
        for move in state.full_history():
            if move.player == turns.current_player():
                turns.apply_action(move.action)
        while turns.current_player() != player:
            turns.apply_action(turns.legal_actions()[0])
        return turns


class AdaptedBot(pyspiel.Bot):
    """OpenSpiel's own `PolicyBot` gives an invalid action where only action 0 is legal."""

    def __init__(self, policy: AdaptedPolicy, player: int, seed: int) -> None:
        super().__init__()
        self._policy = policy
        self._player = player
        self._generator = np.random.default_rng(seed)

    def player_id(self) -> int:
        return self._player

    def restart_at(self, state: pyspiel.State) -> None:
        pass

    def provides_policy(self) -> bool:
        return True

    def get_policy(self, state: pyspiel.State) -> list[tuple[int, float]]:
        return list(self._policy.action_probabilities(state, self._player).items())

    def step_with_policy(self, state: pyspiel.State) -> tuple[list[tuple[int, float]], int]:
        policy = self.get_policy(state)
        if not policy:
            return [], pyspiel.INVALID_ACTION
        actions, probabilities = zip(*policy, strict=True)
        return policy, int(self._generator.choice(actions, p=probabilities))

    def step(self, state: pyspiel.State) -> int:
        _, action = self.step_with_policy(state)
        return action


def _layout(game: pyspiel.Game) -> tuple[str, int, int, int]:
    """What two games must share for the states of one to be read as the other's."""
    kind = game.get_type()
    has_tensor = kind.provides_information_state_tensor or kind.provides_observation_tensor
    size = tensor_size(game) if has_tensor else 0
    return kind.long_name, game.num_players(), game.num_distinct_actions(), size
