"""Games beyond poker. NFSP has its default settings, but for the preset of phantom tic-tac-toe.

bounds        the approximate exploitability beside the exact one, of uniform play and of a half-trained policy
large         a curve of it on phantom tic-tac-toe, which cannot be enumerated
simultaneous  rock-paper-scissors with uneven payoffs, and Goofspiel with four cards
"""

import argparse
import time

import numpy as np
import pyspiel

import tfrl

HALF_TRAINED = {"kuhn_poker": 50_000, "leduc_poker": 300_000, "liars_dice": 100_000}
# Rock beats scissors by 2, so the equilibrium is 1/4, 1/2, 1/4.
PAYOFFS = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])
EQUILIBRIUM = np.array([1, 2, 1]) / 4


class Uniform:
    def probabilities(self, observation, *, action_mask, player):
        return action_mask / action_mask.sum(axis=-1, keepdims=True)


def trained(game, hands, seed):
    agent = tfrl.NFSP(game, tfrl.NFSPConfig(exploitability_period=0), seed=seed)
    agent.learn(hands)
    return agent.policy


def bound(policy, game, seed, **options):
    started = time.perf_counter()
    result = tfrl.approximate_exploitability(policy, game, seed=seed, **options)
    low, high = result.confidence_interval
    return result.mean, f"{result.mean:.4f} ({low:.4f} to {high:.4f}, {time.perf_counter() - started:.0f} s)"


def bounds(seeds):
    for game, hands in HALF_TRAINED.items():
        for name, policy in [("uniform", Uniform()), ("half-trained", trained(game, hands, 0))]:
            exact = tfrl.exploitability(policy, game)
            for seed in seeds:
                mean, words = bound(policy, game, seed)
                print(f"{game}, {name}, seed {seed}: {words}, {mean / exact:.0%} of {exact:.4f}", flush=True)


def large(seeds):
    game = "phantom_ttt"
    for seed in seeds:
        print(f"seed {seed}, uniform: {bound(None, game, seed, hands=flags.response_hands)[1]}", flush=True)
        agent = tfrl.NFSP(game, tfrl.NFSPConfig.preset(game), seed=seed)
        seconds = 0
        for hands in flags.hands:
            started = time.perf_counter()
            agent.learn(hands)
            seconds += time.perf_counter() - started
            words = bound(agent.policy, game, seed, hands=flags.response_hands)[1]
            print(f"seed {seed}, after {hands:,} hands and {seconds:.0f} s: {words}", flush=True)


def simultaneous(seeds):
    throws = pyspiel.create_matrix_game(PAYOFFS.tolist(), (-PAYOFFS).tolist())
    goofspiel = "goofspiel(num_cards=4,imp_info=True,points_order=descending)"
    uniform = tfrl.exploitability(Uniform(), goofspiel)
    for seed in seeds:
        adapted = tfrl.games.openspiel_policy(trained(throws, 1_000_000, seed), throws)
        mixes = [list(adapted.action_probabilities(throws.new_initial_state(), seat).values()) for seat in (0, 1)]
        print(f"seed {seed}: {np.abs(mixes - EQUILIBRIUM).max():.4f} from the equilibrium", flush=True)
        exact = tfrl.exploitability(trained(goofspiel, 1_000_000, seed), goofspiel)
        print(
            f"seed {seed}: Goofspiel at {exact:.4f}, {exact / uniform:.0%} of uniform play's {uniform:.4f}", flush=True
        )


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("part", choices=["bounds", "large", "simultaneous"])
parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
parser.add_argument("--hands", type=int, nargs="+", default=[100_000, 500_000], help="where large measures")
parser.add_argument("--response-hands", type=int, default=50_000, help="what each of its measurements trains on")
flags = parser.parse_args()
{"bounds": bounds, "large": large, "simultaneous": simultaneous}[flags.part](flags.seeds)
