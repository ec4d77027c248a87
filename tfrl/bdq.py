"""The ways in which `tfrl.BDQ` can explore."""

from tfrl.agents.bdq.config import Boltzmann, EpsilonGreedy, GaussianNoise, OrnsteinUhlenbeckNoise

__all__ = ["Boltzmann", "EpsilonGreedy", "GaussianNoise", "OrnsteinUhlenbeckNoise"]
