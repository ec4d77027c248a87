"""Trains NFSP on poker, measures how exploitable it is, and exports it for play_poker.py."""

import argparse
from pathlib import Path

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--game", choices=["kuhn_poker", "leduc_poker"], default="leduc_poker")
parser.add_argument("--steps", type=int, default=5_000_000, help="hands")
parser.add_argument("--out", type=Path, default=Path("runs/nfsp_poker"), help="for the run and the export")
flags = parser.parse_args()

with tfrl.NFSP(flags.game, tfrl.NFSPConfig.preset(flags.game), seed=0) as agent:
    agent.learn(flags.steps, run_dir=flags.out / "run")
    agent.policy.export(flags.out / "export")

print(f"A perfect opponent wins {tfrl.exploitability(agent.policy, flags.game):.3f} chips a hand.")
low, high = tfrl.evaluate(agent.policy, flags.game, episodes=10_000, seed=0).confidence_interval
print(f"A random opponent loses {low:.2f} to {high:.2f}.")
