"""The kit for writing an agent. docs/writing-an-agent.md explains it.

Names load on first use, so that a config needs no TensorFlow.
"""

from typing import TYPE_CHECKING

from tfrl.core.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfrl.core.devices.replicas import Distributed
    from tfrl.core.reports import Mean
    from tfrl.core.settings import Range
    from tfrl.core.trainer import TargetNetwork, Trainer
    from tfrl.envs.collection.rollout import Transition
    from tfrl.extend.agent import Parts
    from tfrl.extend.config import EnvConfig, GameConfig, ProblemConfig
    from tfrl.extend.kinds.env_agent import EnvAgent
    from tfrl.extend.kinds.game_agent import GameAgent
    from tfrl.extend.kinds.problem_agent import ProblemAgent
    from tfrl.extend.kinds.replay_agent import ReplayAgent
    from tfrl.extend.rounds import Round
    from tfrl.extend.task_spec import TaskSpec
    from tfrl.games.batches import GameBatch
    from tfrl.games.self_play import GameTransition
    from tfrl.math.schedules import Schedule
    from tfrl.policies.rewards import RewardNormalizer

__all__ = [
    "Distributed",
    "EnvAgent",
    "EnvConfig",
    "GameAgent",
    "GameBatch",
    "GameConfig",
    "GameTransition",
    "Mean",
    "Parts",
    "ProblemAgent",
    "ProblemConfig",
    "Range",
    "ReplayAgent",
    "RewardNormalizer",
    "Round",
    "Schedule",
    "TargetNetwork",
    "TaskSpec",
    "Trainer",
    "Transition",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "tfrl.extend.agent": ["Parts"],
        "tfrl.extend.config": ["EnvConfig", "GameConfig", "ProblemConfig"],
        "tfrl.extend.kinds.env_agent": ["EnvAgent"],
        "tfrl.extend.kinds.game_agent": ["GameAgent"],
        "tfrl.extend.kinds.problem_agent": ["ProblemAgent"],
        "tfrl.extend.kinds.replay_agent": ["ReplayAgent"],
        "tfrl.extend.task_spec": ["TaskSpec"],
        "tfrl.core.trainer": ["TargetNetwork", "Trainer"],
        "tfrl.envs.collection.rollout": ["Transition"],
        "tfrl.games.self_play": ["GameTransition"],
        "tfrl.core.devices.replicas": ["Distributed"],
        "tfrl.core.reports": ["Mean"],
        "tfrl.extend.rounds": ["Round"],
        "tfrl.games.batches": ["GameBatch"],
        "tfrl.math.schedules": ["Schedule"],
        "tfrl.policies.rewards": ["RewardNormalizer"],
        "tfrl.core.settings": ["Range"],
    },
)
