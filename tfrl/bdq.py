"""The ways in which `tfrl.BDQ` can explore."""

from tfrl.agents.bdq.config import EpsilonGreedy, GaussianNoise, OrnsteinUhlenbeckNoise

__all__ = ["EpsilonGreedy", "GaussianNoise", "OrnsteinUhlenbeckNoise"]
