"""Games beyond poker. NFSP has its default settings, but for the preset of phantom tic-tac-toe.

bounds        the approximate exploitability beside the exact one, of uniform play and of a half-trained policy
large         a curve of it on phantom tic-tac-toe, which cannot be enumerated
simultaneous  rock-paper-scissors with uneven payoffs, and Goofspiel with four cards
"""

import argparse
import statistics

import numpy as np
import pyspiel

import tfrl
from benchmarks.store import listed, record

HALF_TRAINED = {"kuhn_poker": 50_000, "leduc_poker": 300_000, "liars_dice": 100_000}
# Rock beats scissors by 2, so the equilibrium is 1/4, 1/2, 1/4.
PAYOFFS = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])
EQUILIBRIUM = np.array([1, 2, 1]) / 4
GOOFSPIEL = "goofspiel(num_cards=4,imp_info=True,points_order=descending)"
SIMULTANEOUS_HANDS = 1_000_000


class Uniform:
    def probabilities(self, observation, *, action_mask, player):
        return action_mask / action_mask.sum(axis=-1, keepdims=True)


def trained(game, hands, seed):
    agent = tfrl.NFSP(game, tfrl.NFSPConfig(exploitability_period=0), seed=seed)
    agent.learn(hands)
    return agent.policy


def bounds(flags):
    def shares(policy, game, exact):
        found = [tfrl.approximate_exploitability(policy, game, seed=seed).mean for seed in flags.seeds]
        return listed(np.divide(found, exact), ".0%")

    for game, hands in HALF_TRAINED.items():
        uniform = shares(Uniform(), game, tfrl.exploitability(Uniform(), game))
        policy = trained(game, hands, seed=0)
        exact = tfrl.exploitability(policy, game)
        half_trained = f"{shares(policy, game, exact)} of {exact:.3f}"
        figures = {"Uniform play": uniform, "A half-trained policy, and its exact figure": half_trained}
        record("bounds", {"Game": f"`{game}`"}, figures)


def large(flags):
    game = "phantom_ttt"

    def bound(policy, seed):
        return tfrl.approximate_exploitability(policy, game, hands=flags.response_hands, seed=seed).mean

    # With no hands played, the figure is that of uniform play.
    found = {0: [bound(None, seed) for seed in flags.seeds]}
    for seed in flags.seeds:
        agent = tfrl.NFSP(game, tfrl.NFSPConfig.preset(game), seed=seed)
        for hands in flags.hands:
            agent.learn(hands)
            found.setdefault(hands, []).append(bound(agent.policy, seed))
    for hands, means in found.items():
        figures = {"Seeds": listed(flags.seeds), "Lower bounds": listed(means, ".2f")}
        record("large_game", {"Hands": f"{hands:,}"}, figures)


def distance_from_equilibrium(seed):
    throws = pyspiel.create_matrix_game(PAYOFFS.tolist(), (-PAYOFFS).tolist())
    policy = tfrl.games.openspiel_policy(trained(throws, SIMULTANEOUS_HANDS, seed), throws)
    mixes = [list(policy.action_probabilities(throws.new_initial_state(), seat).values()) for seat in (0, 1)]
    return np.abs(mixes - EQUILIBRIUM).max()


def simultaneous(flags):
    hands = f"{SIMULTANEOUS_HANDS:,}"
    distances = listed(map(distance_from_equilibrium, flags.seeds), ".3f")
    figures = {"Seeds": listed(flags.seeds), "Distance from the equilibrium's probabilities": distances}
    record("throws", {"Hands": hands}, figures)

    exact = [tfrl.exploitability(trained(GOOFSPIEL, SIMULTANEOUS_HANDS, seed), GOOFSPIEL) for seed in flags.seeds]
    figures = {
        "Hands": hands,
        "Seeds": listed(flags.seeds),
        "At the start": f"{tfrl.exploitability(Uniform(), GOOFSPIEL):.2f}",
        "At the end": listed(exact, ".3f"),
        "Mean": f"{statistics.mean(exact):.3f}",
    }
    record("nfsp_scores", {"Game": "Goofspiel with four cards", "Settings": "defaults"}, figures)


PARTS = {"bounds": bounds, "large": large, "simultaneous": simultaneous}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--hands", type=int, nargs="+", default=[100_000, 500_000], help="where large measures")
    parser.add_argument("--response-hands", type=int, default=50_000, help="what each of its measurements trains on")
    flags = parser.parse_args()
    PARTS[flags.part](flags)
