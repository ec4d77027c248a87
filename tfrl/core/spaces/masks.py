"""Action masks as users and environments give them, and as tfrl keeps them: bool [..., sum of branch sizes]."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.nests import members_of, parts_of

#: An action mask as it was given: flat, one for each branch, or nested as the action space is.
Mask: TypeAlias = Any


def branch_sizes(space: Space) -> tuple[int, ...]:
    """The number of choices for each entry of a simple space. A Box has none."""
    if isinstance(space, spaces.Discrete):
        return (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return (2,) * math.prod(space.shape)
    return ()


def flat_mask(mask: Mask, space: Space, batch_shape: tuple[int, ...] = ()) -> np.ndarray:
    """A flat mask, from a flat mask or from what Gymnasium's `space.sample(mask=...)` takes."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and _is_nested(mask, space):
        return np.concatenate(_part_masks(mask, space, batch_shape), axis=-1)
    if _is_by_branch(mask, space, batch_shape):
        any_branch = spaces.Discrete(1)  # Its size plays no part: the joined mask's width is checked later.
        by_branch = [flat_mask(each, any_branch, batch_shape) for each in mask]
        return np.concatenate(by_branch, axis=-1)
    require_unmasked("The action mask", mask)
    array = np.asarray(mask)
    if isinstance(space, spaces.MultiBinary) and array.shape == batch_shape + space.shape:
        return _bit_choices(array).reshape(*batch_shape, 2 * math.prod(space.shape))
    if not holds_flags(array):
        raise ValueError(f"An action mask holds 1 or True for a legal action and 0 or False for the rest, not {mask}.")
    return array.astype(bool)


def holds_flags(array: np.ndarray) -> bool:
    """Whether an array is bool, or has no other numbers than 0 and 1."""
    if array.dtype == bool:
        return True
    if array.dtype.kind not in "iuf":
        return False
    is_flag = (array == 0) | (array == 1)
    return bool(is_flag.all())


def _is_by_branch(mask: Mask, space: Space, batch_shape: tuple[int, ...]) -> bool:
    """Whether a mask is a sequence with one for each branch. A list is, if it cannot be a batch or a plain array."""
    if isinstance(mask, tuple):
        return any(isinstance(each, tuple) or np.ndim(each) for each in mask)
    if isinstance(mask, list) and isinstance(space, spaces.MultiDiscrete) and not batch_shape:
        if not all(isinstance(each, list | np.ndarray) for each in mask):
            return False
        lengths = {len(each) for each in mask}
        return len(lengths) > 1
    return False


def _bit_choices(mask: np.ndarray) -> np.ndarray:
    """[..., 2]: whether each bit may be 0, and whether it may be 1, from a mask with one entry for each bit."""
    if mask.dtype == bool:
        return np.stack([np.ones_like(mask), mask], axis=-1)
    is_known = mask.dtype.kind in "iuf" and np.isin(mask, (0, 1, 2)).all()
    # Gymnasium's own form is int8. In another dtype, only a 2 shows that 1 is not meant as True.
    is_gymnasium_form = is_known and (mask.dtype == np.int8 or (mask == 2).any())
    if not is_gymnasium_form:
        raise ValueError(
            f"It is unclear what the {mask.dtype} mask {mask} means for MultiBinary actions. Give bool, where True "
            "allows a bit to be set, or Gymnasium's int8, where 0 and 1 force a bit and 2 leaves it free."
        )
    return np.stack([mask != 1, mask != 0], axis=-1)


def _is_nested(mask: Mask, space: Space) -> bool:
    if isinstance(mask, tuple) and isinstance(space, spaces.Tuple):
        return any(each is None or isinstance(each, Mapping | tuple) or np.ndim(each) for each in mask)
    return isinstance(mask, Mapping)


def _part_masks(mask: Mask, space: spaces.Dict | spaces.Tuple, batch_shape: tuple[int, ...]) -> list[np.ndarray]:
    """The flat mask of each part, from a mask that is nested as the space is. None allows all of a part's choices."""
    members = members_of(space)
    given = mask if isinstance(mask, Mapping) else dict(enumerate(mask))
    if unknown := [key for key in given if key not in members]:
        raise ValueError(f"The action mask has an entry {unknown[0]!r}, but the action space {space} has none.")
    masks = []
    for key, member in members.items():
        sizes = [size for _, part in parts_of(member) for size in branch_sizes(part)]
        if given.get(key) is None:
            flat = np.ones(sum(sizes), bool)
        else:
            flat = flat_mask(given[key], member, batch_shape)
        if flat.size:
            check_mask_width(flat.shape, sizes)
        masks.append(np.broadcast_to(flat, (*batch_shape, sum(sizes))))
    return masks


def check_mask_width(shape: Sequence[int], sizes: Sequence[int]) -> None:
    """Raises unless the last axis of a mask has one entry for each choice of each branch."""
    if not sizes:
        raise ValueError("There is an action mask, but the actions are continuous. Masks need discrete actions.")
    if tuple(shape[-1:]) != (sum(sizes),):
        raise ValueError(
            f"The action mask has shape {tuple(shape)}, but its last axis needs {sum(sizes)} entries: "
            f"one for each choice in branches of sizes {tuple(sizes)}."
        )


def without_legal_action(mask: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Which rows of a flat mask leave some branch without a choice."""
    branch_starts = np.cumsum([0, *sizes[:-1]])
    open_branches = np.logical_or.reduceat(mask, branch_starts, axis=-1)
    return np.logical_not(open_branches.all(axis=-1))
