"""Events, as users declare them."""

import dataclasses
from collections.abc import Callable

from tensorflow import Tensor


@dataclasses.dataclass(frozen=True)
class Event:
    """Something that happens to a trajectory where a condition falls through zero, such as an impact.

    Attributes:
        condition: (t [batch], x [batch, n]) -> [batch].
        reset: (t, x) -> [batch, n], the state to go on from. None ends that trajectory, and the terminal cost applies.
    """

    condition: Callable[[Tensor, Tensor], Tensor]
    reset: Callable[[Tensor, Tensor], Tensor] | None = None

    def __post_init__(self) -> None:
        if not callable(self.condition):
            raise TypeError(f"An event's condition must be a function (t, x) -> [batch], not {self.condition!r}.")
        if not (self.reset is None or callable(self.reset)):
            raise TypeError(f"An event's reset must be a function (t, x) -> [batch, n] or None, not {self.reset!r}.")
