"""Compiled environments: Gymnasium's classic-control tasks in TensorFlow, and the protocol for writing more."""

from typing import TYPE_CHECKING

from tfrl.core.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfrl.envs.checker import check
    from tfrl.envs.classic_control import Acrobot, CartPole, MountainCar, MountainCarContinuous, Pendulum
    from tfrl.envs.compiled import CompiledEnv, Step

__all__ = ["Acrobot", "CartPole", "CompiledEnv", "MountainCar", "MountainCarContinuous", "Pendulum", "Step", "check"]

# Lazy, because worker processes import this package and have no need of TensorFlow.
__getattr__ = lazy_attributes(
    __name__,
    {
        "tfrl.envs.checker": ["check"],
        "tfrl.envs.classic_control": ["Acrobot", "CartPole", "MountainCar", "MountainCarContinuous", "Pendulum"],
        "tfrl.envs.compiled": ["CompiledEnv", "Step"],
    },
)
