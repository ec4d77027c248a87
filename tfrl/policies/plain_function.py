"""A user's function from one observation to one action, such as a rule of thumb, called for batches."""

import copy
import inspect
from collections.abc import Callable, Sequence

import numpy as np
from gymnasium import spaces

from tfrl.core.spaces.actions import Actions
from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.nests import Nest, values_of
from tfrl.core.spaces.observations import MASK_KEY, Observations


class PlainFunction:
    """Shows a function each observation as its space nests it, and checks the action that it returns.

    The function also gets the flat `action_mask` if it has an argument of that name: all true if the task has no masks,
    and None if the actions are continuous. A Box's action may lie outside the bounds: `Actions.decode_parts` clips it.
    """

    def __init__(self, function: Callable[..., Nest], observations: Observations, actions: Actions) -> None:
        self._function = function
        self._observations = observations
        self._actions = actions
        self._keywords = _argument_names(function)

    def act(self, leaves: Sequence[np.ndarray], mask: np.ndarray) -> list[np.ndarray]:
        """Each part of the action, float64 [batch, ...], as `Actions.encode` takes them.

        Args:
            leaves: Of the observations as they are stored, each [batch, ...].
            mask: bool [batch, choices], without columns if the task has none.
        """
        actions = []
        for row, own_mask in enumerate(mask):
            pairs = zip(self._observations.leaves, leaves, strict=True)
            own_leaves = [leaf.shown(values[row]) for leaf, values in pairs]
            actions.append(self.act_once(own_leaves, own_mask))
        return [np.stack(part) for part in zip(*actions, strict=True)]

    def act_once(self, leaves: Sequence[np.ndarray], mask: np.ndarray, **offered: object) -> list[np.ndarray]:
        """The same without the batch axis, for leaves as their spaces have them."""
        return self._parts(self.ask(leaves, mask, **offered))

    def ask(self, leaves: Sequence[np.ndarray], mask: np.ndarray, **offered: object) -> Nest:
        """What the function returns for one observation, unchecked. It gets the `offered` keywords that it names."""
        # Copies, since the function may write to what it is given.
        observation = self._observations.join([copy.copy(each) for each in leaves])
        if self._observations.holds_mask:
            observation[MASK_KEY] = mask.copy()
        offered[MASK_KEY] = self._shown_mask(mask)
        keywords = {name: value for name, value in offered.items() if name in self._keywords}
        try:
            return self._function(observation, **keywords)
        except TypeError:
            _require_fitting_arguments(self._function, list(keywords), list(offered))
            raise

    def _shown_mask(self, mask: np.ndarray) -> np.ndarray | None:
        width = sum(self._actions.mask_sizes)
        if not width:
            return None
        if not mask.size:
            return np.ones(width, bool)
        return mask.copy()

    def _parts(self, action: Nest) -> list[np.ndarray]:
        try:
            values = values_of(self._actions.space, action)
        except (LookupError, TypeError):
            raise self._refusal(action) from None
        require_unmasked("The policy function's action", values)

        parts = []
        for value, space in zip(values, self._actions.parts.values(), strict=True):
            try:
                part = np.asarray(value, float).reshape(space.shape)
            except (TypeError, ValueError):
                raise self._refusal(action) from None
            if not _is_action(part, space):
                raise self._refusal(action)
            parts.append(part)
        return parts

    def _refusal(self, action: object) -> ValueError:
        return ValueError(f"The policy function must return one action of {self._actions.space}, not {action!r}.")


def _argument_names(function: Callable[..., Nest]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # Some built-in functions have no signature.
        return set()


def _require_fitting_arguments(function: Callable[..., Nest], passed: list[str], offered: list[str]) -> None:
    """Raises if the function cannot be called with an observation and the keywords that were `passed`."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have no signature.
        return
    try:
        signature.bind("observation", **dict.fromkeys(passed))
    except TypeError as error:
        raise TypeError(
            f"The policy function takes {signature}, but it is called with one observation: {error}. It also gets "
            f"{' and '.join(offered)} under just that name, as in lambda observation, action_mask: ... Give any other "
            "argument a default."
        ) from error


def _is_action(values: np.ndarray, part: spaces.Space) -> bool:
    if not np.isfinite(values).all():
        return False
    if isinstance(part, spaces.Box):
        return True
    is_whole = bool((values % 1 == 0).all())
    return is_whole and part.contains(values.astype(part.dtype))
