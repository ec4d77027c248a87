"""The kit for writing an agent. docs/writing-an-agent.md explains it.

Names load on first use, so that a config needs no TensorFlow.
"""

from typing import TYPE_CHECKING

from tfrl.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfrl.agent.base import Parts
    from tfrl.agent.config import EnvConfig, GameConfig, ProblemConfig
    from tfrl.agent.env_agent import EnvAgent
    from tfrl.agent.game_agent import GameAgent
    from tfrl.agent.problem_agent import ProblemAgent
    from tfrl.agent.replay_agent import ReplayAgent
    from tfrl.agent.task_spec import TaskSpec
    from tfrl.agent.trainer import TargetNetwork, Trainer
    from tfrl.collection.rollout import Transition
    from tfrl.collection.self_play import GameTransition
    from tfrl.engine.replicas import Distributed
    from tfrl.engine.reports import Mean
    from tfrl.engine.rounds import Round
    from tfrl.games.batches import GameBatch
    from tfrl.math.schedules import Schedule
    from tfrl.policies.rewards import RewardNormalizer
    from tfrl.settings import Range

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
        "tfrl.agent.base": ["Parts"],
        "tfrl.agent.config": ["EnvConfig", "GameConfig", "ProblemConfig"],
        "tfrl.agent.env_agent": ["EnvAgent"],
        "tfrl.agent.game_agent": ["GameAgent"],
        "tfrl.agent.problem_agent": ["ProblemAgent"],
        "tfrl.agent.replay_agent": ["ReplayAgent"],
        "tfrl.agent.task_spec": ["TaskSpec"],
        "tfrl.agent.trainer": ["TargetNetwork", "Trainer"],
        "tfrl.collection.rollout": ["Transition"],
        "tfrl.collection.self_play": ["GameTransition"],
        "tfrl.engine.replicas": ["Distributed"],
        "tfrl.engine.reports": ["Mean"],
        "tfrl.engine.rounds": ["Round"],
        "tfrl.games.batches": ["GameBatch"],
        "tfrl.math.schedules": ["Schedule"],
        "tfrl.policies.rewards": ["RewardNormalizer"],
        "tfrl.settings": ["Range"],
    },
)
