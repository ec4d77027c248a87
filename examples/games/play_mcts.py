"""Trains NFSP on tic-tac-toe, and has it play OpenSpiel's Monte Carlo tree search: in tfrl, and in OpenSpiel."""

import argparse

import numpy as np
import pyspiel
from open_spiel.python.algorithms import evaluate_bots, mcts

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=300_000)
parser.add_argument("--games", type=int, default=200)
flags = parser.parse_args()

game = pyspiel.load_game("tic_tac_toe")
agent = tfrl.NFSP(game, tfrl.NFSPConfig(exploitability_period=0), seed=0)
agent.learn(flags.steps)

chance = np.random.RandomState(0)
evaluator = mcts.RandomRolloutEvaluator(random_state=chance)
searcher = mcts.MCTSBot(game, uct_c=2, max_simulations=20, evaluator=evaluator, random_state=chance)
returns = tfrl.evaluate(agent.policy, game, opponent=searcher, episodes=flags.games).returns
won = np.mean(returns > 0)
drew = np.mean(returns == 0)
lost = np.mean(returns < 0)
print(f"Against MCTS: won {won:.0%}, drew {drew:.0%}, lost {lost:.0%}")

bot = tfrl.games.openspiel_bot(agent.policy, game, player=0)
state = game.new_initial_state()
evaluate_bots.evaluate_bots(state, [bot, searcher], chance)
print(f"One game in OpenSpiel's own loop, with NFSP as x:\n{state}")
