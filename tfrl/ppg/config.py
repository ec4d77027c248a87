"""PPG's settings."""

import dataclasses

from tfrl.ode.methods import Interpolating, Method
from tfrl.settings import Activation, Count, EnvCount, Natural, NonNegative, Positive, Sizes
from tfrl.training.config import Config

# The noise of a batch of start states far outweighs the error that these tolerances leave.
_DEFAULT_METHOD = Interpolating(rtol=1e-4, atol=1e-4)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPGConfig(Config):
    """Settings for `PPG`. docs/ppg.md explains each."""

    method: Method = _DEFAULT_METHOD
    batch_size: EnvCount = 32
    learning_rate: Positive = 3e-3
    learning_rate_half_life: Count | None = None
    max_gradient_norm: Positive | None = 10.0
    hold_time: NonNegative = 0.0
    hold_after: Natural = 0
    hidden_sizes: Sizes = (64, 64)
    activation: Activation = "tanh"

    _fixed = ("hidden_sizes", "activation")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hold_after and not self.hold_time:
            raise ValueError(f"hold_after={self.hold_after} has no effect without a hold_time. Set both, or neither.")
