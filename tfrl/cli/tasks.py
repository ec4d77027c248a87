"""`tfrl tasks`."""

import argparse

from tfrl.cli.catalog import AGENTS, COMPILED_TWINS, config_class
from tfrl.training.config import presets


def run(arguments: argparse.Namespace) -> None:
    """Lists each agent's presets."""
    for agent, purpose in AGENTS.items():
        print(f"{agent}: {purpose}")
        for name, table in sorted(presets(config_class(agent)).items()):
            print(f"  {name:<28}{table['steps']:>12,} steps{'   (also --compiled)' * (name in COMPILED_TWINS)}")
    print("\nThese have presets. Any other Gymnasium id, OpenSpiel game or module:factory starts from the defaults.")
