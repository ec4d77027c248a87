from .checker import check as check
from .classic_control import (
    Acrobot as Acrobot,
    CartPole as CartPole,
    MountainCar as MountainCar,
    MountainCarContinuous as MountainCarContinuous,
    Pendulum as Pendulum,
)
from .compiled import CompiledEnv as CompiledEnv, Step as Step
from .sets import Pick as Pick, Set as Set
