"""Play Leduc poker in the terminal against an exported policy, such as the one that nfsp_poker.py writes.

The deck has two jacks, two queens and two kings. You each ante 1 and get a card; you bet, a public card is dealt, and
you bet again. A raise is 2 in the first round and 4 in the second. A pair wins, or else the higher card.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

import tfrl

RANKS = ("jack", "queen", "king")
FOLD, CALL, RAISE = range(3)


def move_names(state):
    """The legal actions, by the words that fit them here."""
    legal = state.legal_actions()
    words = ("fold", "call", "raise") if FOLD in legal else (None, "check", "bet")
    return {action: words[action] for action in legal}


def ask(names):
    menu = ", ".join(f"[{name[0]}]{name[1:]}" for name in names.values())
    while True:
        answer = input(f"  {menu} or [q]uit? ").strip().lower()
        if answer in ("q", "quit"):
            raise EOFError
        for action, name in names.items():
            if answer in (name[0], name):
                return action


def play_hand(policy, state, seat, generator):
    """Plays one hand from its initial state with you in `seat`, and returns what you won."""
    cards = generator.permutation(6).tolist()
    state = state.child(cards[0]).child(cards[1])
    print(f"  You hold a {RANKS[cards[seat] // 2]}.")
    while not state.is_terminal():
        if state.is_chance_node():
            state = state.child(cards[2])
            print(f"  The public card is a {RANKS[cards[2] // 2]}.")
        names = move_names(state)
        if state.current_player() == seat:
            action = ask(names)
        else:
            mask = [action in names for action in (FOLD, CALL, RAISE)]
            action = policy.act(state.information_state_tensor(), action_mask=mask, player=1 - seat, seed=generator)
            print(f"  It {names[action]}s.")
        state = state.child(int(action))
    if action != FOLD:
        print(f"  It shows a {RANKS[cards[1 - seat] // 2]}.")
    return state.returns()[seat]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("export", type=Path, help="the folder of a policy for leduc_poker")
parser.add_argument("--hands", type=int, help="by default, until you quit")
parser.add_argument("--seed", type=int)
flags = parser.parse_args()

policy = tfrl.load_policy(flags.export)
game = tfrl.games.LeducPoker()
generator = np.random.default_rng(flags.seed)
total = 0
print(__doc__.split("\n\n")[1])
try:
    for hand in itertools.islice(itertools.count(), flags.hands):
        print(f"Hand {hand + 1}: {'it goes' if hand % 2 else 'you go'} first.")
        won = play_hand(policy, game.initial_state, hand % 2, generator)
        total += won
        print(f"  You {'lose' if won < 0 else 'win'} {abs(won):g}, which makes {total:+g} in all.")
except (EOFError, KeyboardInterrupt):
    print()
print(f"You leave with {total:+g} chips.")
