"""The base of agents for control problems. It is itself built on the kit, so it loads apart from the rest."""

from tfrl.agents.ppg.base import ProblemAgent as ProblemAgent
