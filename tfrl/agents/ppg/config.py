"""The settings of PPG, with known dynamics and with learned ones."""

import dataclasses
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from tfrl.extend import (
    Activation,
    BatchSize,
    Capacity,
    Count,
    EnvConfig,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    ProblemConfig,
    Range,
    Sizes,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPGConfig(ProblemConfig):
    """Settings for `PPG`. docs/ppg.md says more.

    Attributes:
        learning_rate: The optimiser's first rate.
        learning_rate_half_life: The updates in which it halves. "auto" falls ever more slowly, and None not at all.
        max_gradient_norm: The norm to which the gradient is clipped. With `normalize`, a multiple of its usual one.
        controller: For a `ControlLoop`: a network with integral action, or one PID loop for each action.
        hidden_sizes: The policy's layers. None means (64, 64), and for a `ControlLoop` (24, 24).
        activation: Of those layers.
        optimizer: SOAP needs fewer updates, and Adam less time for each.
        normalize: Whether states, actions and the gradient are scaled, so that units do not matter.
    """

    learning_rate: Positive = 5e-3
    learning_rate_half_life: Count | Literal["auto"] | None = "auto"
    max_gradient_norm: Positive | None = 2.0
    controller: Literal["network", "pid"] = "network"
    hidden_sizes: Sizes | None = None
    activation: Activation = "tanh"
    optimizer: Literal["soap", "adam"] = "soap"
    normalize: bool = True

    fixed_settings = ("controller", "hidden_sizes", "activation", "optimizer", "observe_time", "normalize", "window")
    search_space: ClassVar = {
        "learning_rate": {"low": 3e-4, "high": 3e-2, "log": True},
        "batch_size": [16, 32, 64],
        "hidden_sizes": [[32, 32], [64, 64]],
        "activation": ["tanh", "silu"],
    }
    presets_path = Path(__file__).with_name("presets.toml")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelBasedPPGConfig(EnvConfig):
    """Settings for `ModelBasedPPG`. docs/logs.md says more.

    Attributes:
        discount: What a reward is worth one step earlier.
        window: The imagined steps that an update differentiates through.
        batch_size: The windows in an update.
        updates_per_step: The policy's updates for each real step.
        learning_rate: The policy's.
        hidden_sizes: The layers of the policy, and of the critic.
        activation: Of those layers.
        members: The models in the ensemble.
        model_sizes: The layers of each.
        model_updates_per_step: Their updates for each real step.
        model_learning_rate: Their rate.
        caution: The weight of the penalty where they disagree.
        random_steps: The first real steps, which explore widely.
        noise: The deviation of the exploration after those, in actions from -1 to 1.
        memory_capacity: The real steps that are kept.
        held_out: On a log, the share of the episodes that are kept for `estimate_value`. "auto" is 0.2, up to 3,000.
    """

    discount: Annotated[float, Range(0, 0.9999)] = 0.98
    window: Annotated[int, Range(1, 1_000)] = 16
    batch_size: BatchSize = 64
    updates_per_step: Annotated[float, Range(0, 1_000, above=True)] = 1.5
    learning_rate: Positive = 2e-3
    hidden_sizes: Sizes = (64, 64)
    activation: Activation = "silu"

    members: Annotated[int, Range(2, 64)] = 3
    model_sizes: Sizes = (64, 64)
    model_updates_per_step: Annotated[float, Range(0, 1_000, above=True)] = 4.0
    model_learning_rate: Positive = 5e-3
    caution: NonNegative = 1.0

    random_steps: Natural = 400
    noise: NonNegative = 0.15
    memory_capacity: Capacity = 200_000
    held_out: Fraction | Literal["auto"] = "auto"

    normalize_actions = True
    not_on_logs = (*EnvConfig.not_on_logs, "random_steps", "noise", "memory_capacity")
    fixed_settings = ("hidden_sizes", "activation", "members", "model_sizes", "memory_capacity")
    search_space: ClassVar = {
        "discount": [0.9, 0.95, 0.98, 0.99],
        "window": [8, 16, 32],
        "learning_rate": {"low": 5e-4, "high": 5e-3, "log": True},
        "caution": {"low": 0.1, "high": 3.0, "log": True},
        "noise": {"low": 0.05, "high": 0.4},
    }
    default_steps = 5_000
