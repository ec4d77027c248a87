"""`tfrl tasks`."""

import argparse

from tfrl.cli.catalog import AGENTS, COMPILED_TWINS, find_agent
from tfrl.extend.config import presets


def run(arguments: argparse.Namespace) -> None:
    """Lists each agent's presets."""
    for agent, purpose in AGENTS.items():
        name = agent.lower()
        print(f"{name}: {purpose}")
        for task, table in sorted(presets(find_agent(name).config).items()):
            twin = "   (also --compiled)" if task in COMPILED_TWINS else ""
            print(f"  {task:<28}{table['steps']:>12,} steps{twin}")
    print("\nThese have presets. Any other Gymnasium id, OpenSpiel game or module:factory starts from the defaults.")
