"""The kit for writing an agent. docs/writing-an-agent.md explains it.

Names load on first use, so that a config needs no TensorFlow.
"""

from typing import TYPE_CHECKING

from tfrl.core.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfrl.agents.ppg.base import ProblemAgent
    from tfrl.core.devices.replicas import Distributed
    from tfrl.core.reports import Mean, Metrics
    from tfrl.core.settings import (
        Activation,
        BatchSize,
        Capacity,
        Count,
        Fraction,
        LayerSize,
        Natural,
        NonNegative,
        Positive,
        Range,
        Settings,
        Sizes,
        UpdateRate,
        checked,
    )
    from tfrl.core.state import StoredNest
    from tfrl.core.trainer import TargetNetwork, Trainer
    from tfrl.data.logs.preloaded import PreloadedRows
    from tfrl.envs.collection.rollout import Transition
    from tfrl.extend.agent import Agent, Parts
    from tfrl.extend.bases.env_agent import EnvAgent
    from tfrl.extend.bases.game_agent import GameAgent
    from tfrl.extend.bases.replay_agent import ReplayAgent
    from tfrl.extend.config import EnvConfig, GameConfig, ProblemConfig
    from tfrl.extend.rounds import Round
    from tfrl.extend.runs.bundles import Bundle
    from tfrl.games.batches import GameBatch
    from tfrl.games.self_play import GameTransition
    from tfrl.math.schedules import Schedule
    from tfrl.policies.encoder import Encoder
    from tfrl.policies.rewards import RewardNormalizer
    from tfrl.policies.task_spec import TaskSpec
    from tfrl.problems.gradients.closed_loop import CheckedGradient, Window
    from tfrl.problems.kind import Estimate, ProblemKind
    from tfrl.problems.learned.ensemble import Ensemble, EnsembleSteps
    from tfrl.problems.ode.switches.finding import unwatched
    from tfrl.problems.scales import Scales, problem_scales
    from tfrl.problems.solver import AdjointSolver

__all__ = [
    "Activation",
    "AdjointSolver",
    "Agent",
    "BatchSize",
    "Bundle",
    "Capacity",
    "CheckedGradient",
    "Count",
    "Distributed",
    "Encoder",
    "Ensemble",
    "EnsembleSteps",
    "EnvAgent",
    "EnvConfig",
    "Estimate",
    "Fraction",
    "GameAgent",
    "GameBatch",
    "GameConfig",
    "GameTransition",
    "LayerSize",
    "Mean",
    "Metrics",
    "Natural",
    "NonNegative",
    "Parts",
    "Positive",
    "PreloadedRows",
    "ProblemAgent",
    "ProblemConfig",
    "ProblemKind",
    "Range",
    "ReplayAgent",
    "RewardNormalizer",
    "Round",
    "Scales",
    "Schedule",
    "Settings",
    "Sizes",
    "StoredNest",
    "TargetNetwork",
    "TaskSpec",
    "Trainer",
    "Transition",
    "UpdateRate",
    "Window",
    "checked",
    "problem_scales",
    "unwatched",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "tfrl.agents.ppg.base": ["ProblemAgent"],
        "tfrl.core.devices.replicas": ["Distributed"],
        "tfrl.core.reports": ["Mean", "Metrics"],
        "tfrl.core.settings": [
            "Activation",
            "BatchSize",
            "Capacity",
            "Count",
            "Fraction",
            "LayerSize",
            "Natural",
            "NonNegative",
            "Positive",
            "Range",
            "Settings",
            "Sizes",
            "UpdateRate",
            "checked",
        ],
        "tfrl.core.state": ["StoredNest"],
        "tfrl.core.trainer": ["TargetNetwork", "Trainer"],
        "tfrl.data.logs.preloaded": ["PreloadedRows"],
        "tfrl.envs.collection.rollout": ["Transition"],
        "tfrl.extend.agent": ["Agent", "Parts"],
        "tfrl.extend.bases.env_agent": ["EnvAgent"],
        "tfrl.extend.bases.game_agent": ["GameAgent"],
        "tfrl.extend.bases.replay_agent": ["ReplayAgent"],
        "tfrl.extend.config": ["EnvConfig", "GameConfig", "ProblemConfig"],
        "tfrl.extend.rounds": ["Round"],
        "tfrl.extend.runs.bundles": ["Bundle"],
        "tfrl.games.batches": ["GameBatch"],
        "tfrl.games.self_play": ["GameTransition"],
        "tfrl.math.schedules": ["Schedule"],
        "tfrl.policies.encoder": ["Encoder"],
        "tfrl.policies.rewards": ["RewardNormalizer"],
        "tfrl.policies.task_spec": ["TaskSpec"],
        "tfrl.problems.gradients.closed_loop": ["CheckedGradient", "Window"],
        "tfrl.problems.kind": ["Estimate", "ProblemKind"],
        "tfrl.problems.learned.ensemble": ["Ensemble", "EnsembleSteps"],
        "tfrl.problems.ode.switches.finding": ["unwatched"],
        "tfrl.problems.scales": ["Scales", "problem_scales"],
        "tfrl.problems.solver": ["AdjointSolver"],
    },
)
