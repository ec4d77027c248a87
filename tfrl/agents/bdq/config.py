"""BDQ's settings."""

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
    LayerSize,
    Natural,
    NonNegative,
    Positive,
    Range,
    Settings,
    Sizes,
    UpdateRate,
)

BinCount = Annotated[int, Range(2, 2**20)]
Rate = Annotated[float, Range(0, 1, above=True)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonGreedy(Settings):
    """Each branch on its own takes a random legal choice, with a chance that goes from `start` to `end` in `steps`.

    An `end` of "auto" is 0.15 divided by the number of branches, and from 0.02 to 0.05. With it, all choices
    are random and held for some steps, until a reward has differed from the others or an episode has terminated.
    """

    start: Fraction = 1.0
    end: Fraction | Literal["auto"] = "auto"
    steps: Count = 20_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class GaussianNoise(Settings):
    """Each branch takes the legal choice nearest to its best one plus noise. For choices that lie in order, as bins do.

    `sigma`, one number or one for each branch, is measured as if a branch ran from -1 to 1.
    """

    sigma: NonNegative | tuple[NonNegative, ...] = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class OrnsteinUhlenbeckNoise(Settings):
    """As `GaussianNoise`, but the noise loses only the share `theta` of itself in a step. Episodes start at zero."""

    sigma: NonNegative | tuple[NonNegative, ...] = 0.2
    theta: Rate = 0.15


@dataclasses.dataclass(frozen=True, kw_only=True)
class Boltzmann(Settings):
    """Each branch draws by the softmax of its values, so it tries what costs little, and is careful where it matters.

    All share one temperature. It keeps their mean entropy at a share of the largest, which falls slowly from `start`
    to `end`. Until rewards differ, it searches as `EpsilonGreedy` does.
    """

    start: Annotated[float, Range(0, 0.99, above=True)] = 0.7
    end: Annotated[float, Range(0, 0.99, above=True)] = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.end > self.start:
            raise ValueError(f"The entropy only falls, so end={self.end} must not exceed start={self.start}.")


Exploration = EpsilonGreedy | Boltzmann | GaussianNoise | OrnsteinUhlenbeckNoise


@dataclasses.dataclass(frozen=True, kw_only=True)
class BDQConfig(EnvConfig):
    """Settings for `BDQ`. docs/bdq.md says more.

    Attributes:
        bins: The choices for each dimension of a Box: one count, or one for each. "auto" follows their number.
        bin_smoothing: How far what is learned of one bin spreads to its neighbours, in half ranges.
        smooth_choices: Whether neighbouring choices of a MultiDiscrete also learn from each other, as amounts should.
        exploration: How training departs from the best choice. "auto" follows the action.
        discount: What a reward is worth one step earlier.
        return_steps: The steps of real rewards in a target. "auto" is 3 once an episode has terminated, or else 1.
        learning_rate: Adam's first rate.
        learning_rate_half_life: The steps in which it halves. "auto" falls ever more slowly, and None not at all.
        averaged_updates: The policy is the mean of the weights over so many updates. None takes the latest.
        batch_size: The rows in an update.
        updates_per_step: The updates for each environment step.
        learning_starts: The steps of random actions before the first update.
        shared_error: Whether there is one TD error, on the branches' mean, and not one for each branch.
        double_q: Whether the online network picks the choices that the target values. "auto" follows the action.
        clipped_q: Whether a target takes the lower of two networks' values. "auto" does once an episode has terminated.
        target_period: The updates between moves of the target network. None means that there is none.
        target_rate: How much of the way it moves.
        max_gradient_norm: The norm to which the gradient is clipped.
        scale_trunk_gradient: Whether the trunk's gradient is divided by the number of heads.
        memory_capacity: The rows of the replay memory. "auto" follows the action, and takes at most 2 GiB.
        recency: How much new rows are favoured in replay. With 0, all are alike. "auto" follows the action.
        prioritized: Whether rows with large errors are replayed more often.
        priority_exponent: 0 is uniform, and 1 is in proportion to the error.
        importance_exponent: How much of that bias the weights undo at first.
        importance_updates: The updates after which they undo all of it.
        trunk_sizes: The layers that all branches share.
        residual_trunk: Whether those are normalised, with a skip around each.
        head_sizes: The hidden layers of each head.
        activation: Of all hidden layers.
        recurrent_size: The units of a GRU that gives the policy a memory.
        sequence_length: With it, the steps of a replayed sequence that are learned from.
        burn_in: The steps before those, which only renew the state.
        normalize_observations: Whether running statistics standardise the observations.
        standardize_rewards: Whether the offset and the scale are taken out of rewards.
        normalize_rewards: Whether, in place of that, they are divided by their root mean square.
        reward_clip: The largest size of a reward that is learned from.
        hindsight: The share of replayed rows that get a goal reached later. "auto" is 0.8 if the task has goals.
        caution: On a log, how far a choice is distrusted where the log seldom shows it.
        held_out: On a log, the share of the episodes that are kept for `estimate_value`. "auto" is 0.2, up to 3,000.
    """

    bins: BinCount | tuple[BinCount, ...] | Literal["auto"] = "auto"
    bin_smoothing: Annotated[float, Range(0, 1, above=True)] | None = 0.35
    smooth_choices: bool = True
    exploration: Exploration | Literal["auto"] = "auto"

    discount: Fraction = 0.99
    return_steps: Annotated[int, Range(1, 32)] | Literal["auto"] = "auto"
    learning_rate: Positive = 2e-3
    learning_rate_half_life: Count | Literal["auto"] | None = "auto"
    averaged_updates: Count | None = 500
    batch_size: BatchSize = 256
    updates_per_step: UpdateRate = 0.125
    learning_starts: Natural = 1_000
    shared_error: bool = True
    double_q: bool | Literal["auto"] = "auto"
    clipped_q: bool | Literal["auto"] = "auto"
    target_period: Count | None = 50
    target_rate: Rate = 1.0
    max_gradient_norm: Positive | None = 10.0
    scale_trunk_gradient: bool = False

    memory_capacity: Capacity | Literal["auto"] = "auto"
    recency: Annotated[float, Range(0, 10)] | Literal["auto"] = "auto"
    prioritized: bool = False
    priority_exponent: Fraction = 0.6
    importance_exponent: Fraction = 0.4
    importance_updates: Count | None = 100_000

    trunk_sizes: Sizes = (128, 128, 128)
    residual_trunk: bool = True
    head_sizes: Sizes = ()
    activation: Activation = "relu"

    recurrent_size: LayerSize | None = None
    sequence_length: Annotated[int, Range(1, 4_096)] = 24
    burn_in: Annotated[int, Range(0, 4_096)] = 8

    normalize_observations: bool = True
    standardize_rewards: bool = True
    normalize_rewards: bool = False
    reward_clip: Positive | None = None

    hindsight: Fraction | Literal["auto"] = "auto"

    caution: NonNegative = 1.0
    held_out: Fraction | Literal["auto"] = "auto"

    not_on_logs = (
        *EnvConfig.not_on_logs,
        "exploration",
        "averaged_updates",
        "return_steps",
        "updates_per_step",
        "learning_starts",
        "shared_error",
        "double_q",
        "clipped_q",
        "memory_capacity",
        "recency",
        "prioritized",
        "hindsight",
    )
    fixed_settings = (
        "bins",
        "bin_smoothing",
        "smooth_choices",
        "averaged_updates",
        "residual_trunk",
        "memory_capacity",
        "prioritized",
        "priority_exponent",
        "trunk_sizes",
        "head_sizes",
        "activation",
        "recurrent_size",
        "normalize_observations",
        "standardize_rewards",
        "normalize_rewards",
    )
    search_space: ClassVar = {
        "discount": [0.9, 0.95, 0.98, 0.99, 0.995],
        "learning_rate": {"low": 2e-4, "high": 5e-3, "log": True},
        "return_steps": [1, 3, 5],
        "batch_size": [128, 256, 512],
        "updates_per_step": [0.0625, 0.125, 0.25],
        "target_period": {"low": 20, "high": 500, "log": True},
    }
    default_steps = 100_000
    presets_path = Path(__file__).with_name("presets.toml")

    def steps_in_return(self, *, with_hindsight: bool = False) -> int:
        """The most steps that a return may have."""
        if self.return_steps != "auto":
            return self.return_steps
        # Longer returns for the real goals alone slow the learning of all goals.
        if with_hindsight:
            return 1
        return min(3, self.sequence_length)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.prioritized:
            of_priorities = ("priority_exponent", "importance_exponent", "importance_updates")
            self.require_unused(of_priorities, "on uniform replay. Set prioritized=True, or leave it out.")
        if self.prioritized and self.recency not in ("auto", 0):
            raise ValueError("Rows are replayed either by their priority or by their age. Leave out recency.")
        if not self.recurrent_size:
            of_sequences = ("sequence_length", "burn_in")
            self.require_unused(of_sequences, "without recurrence. Set recurrent_size, or leave it out.")
        if self.recurrent_size and self.steps_in_return() > self.sequence_length:
            raise ValueError(
                f"return_steps={self.steps_in_return()} does not fit in a sequence. Lower it, or raise sequence_length."
            )
        if self.recurrent_size and self.hindsight not in ("auto", 0):
            raise ValueError(
                "A stored recurrent state belongs to the real goal. Leave out hindsight or recurrent_size."
            )
        if self.target_period is None and self.target_rate != 1:
            raise ValueError("target_rate needs a target network. For soft updates, set target_period=1.")
