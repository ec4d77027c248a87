"""A game of your own in plain Python: rock, paper, scissors in which a win with scissors or against them pays double.

Its equilibrium is rock 40%, paper 40%, scissors 20%.
"""

import argparse
import dataclasses

import tfrl

FIRST_PLAYER_WINS = [[0, -1, 2], [1, 0, -2], [-2, 2, 0]]


@dataclasses.dataclass(frozen=True)
class Throws:
    """The players take turns, but the second does not see what the first chose."""

    moves: tuple[int, ...] = ()

    def is_terminal(self):
        return len(self.moves) == 2

    def is_chance_node(self):
        return False

    def current_player(self):
        return len(self.moves)

    def legal_actions(self):
        return [0, 1, 2]

    def information_state_tensor(self):
        return [1.0]

    def information_state_string(self):
        return "nothing"

    def child(self, action):
        return Throws((*self.moves, action))

    def returns(self):
        won = FIRST_PLAYER_WINS[self.moves[0]][self.moves[1]] if self.is_terminal() else 0
        return [won, -won]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1_000_000, help="hands")
flags = parser.parse_args()

game = tfrl.games.TreeGame(Throws(), num_players=2, num_actions=3)
with tfrl.NFSP(game, tfrl.NFSPConfig(hidden_sizes=(16,)), seed=0) as agent:
    agent.learn(flags.steps)
print("Rock, paper, scissors:", agent.policy.probabilities([1.0], player=0).round(2))
print(f"Exploitability: {tfrl.exploitability(agent.policy, game):.3f}")
