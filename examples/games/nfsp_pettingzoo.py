"""Trains NFSP on PettingZoo's tic-tac-toe, and plays it against random moves. It needs the games extra."""

import argparse

import pettingzoo

import tfrl


def tic_tac_toe():
    return pettingzoo.make("aec", "classic/tictactoe-v3")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=50_000, help="games")
flags = parser.parse_args()

with tfrl.NFSP(tic_tac_toe, seed=0) as agent:
    agent.learn(flags.steps)
returns = tfrl.evaluate(agent.policy, tic_tac_toe, episodes=500, seed=0).returns
print(f"Won {(returns > 0).mean():.0%}, drew {(returns == 0).mean():.0%}, lost {(returns < 0).mean():.0%}.")
