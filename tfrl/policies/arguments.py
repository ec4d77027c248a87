"""Checking what a user passes to a policy, and making batches of it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfrl.core.errors import NonFiniteError
from tfrl.core.spaces.actions import Actions
from tfrl.core.spaces.checks import is_finite
from tfrl.core.spaces.mask_sources import MaskReader
from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.masks import Mask, check_mask_width, flat_mask, without_legal_action
from tfrl.core.spaces.nests import Nest
from tfrl.core.spaces.observations import MASK_KEY
from tfrl.policies.interface import STATE_KEY, Interface
from tfrl.policies.team_calls import member_call


class Arguments(NamedTuple):
    """The checked arguments of one call of a policy.

    Attributes:
        inputs: Those of `Interface.decide` that were given. They are batches, also for a single observation.
        batch_shape: That of the caller's batch, or () for a single observation.
        group: In a team of several groups, the one whose part of the action is wanted.
    """

    inputs: dict[str, np.ndarray]
    batch_shape: tuple[int, ...]
    group: int | None = None

    @property
    def rows(self) -> int:
        """The number of observations."""
        return math.prod(self.batch_shape)


def checked_arguments(
    interface: Interface, observation: Nest, mask: Mask | None, player: ArrayLike | None, state: ArrayLike | None
) -> Arguments:
    """The arguments of `Policy.step` as inputs. Without a `mask`, one in the observation counts."""
    group = None
    if not interface.players and player is not None:
        raise TypeError(
            "player= is for the policy of a game or a team, and this is neither. A task with Tuples is a team only if "
            "its reward is a list."
        )
    if interface.team:
        observation, mask, group = member_call(interface.team, observation, mask, player)
    observations = interface.observations
    values = observations.split(observation)
    batch_shape = observations.leaves[0].batch_shape(values[0])
    rows = math.prod(batch_shape)

    inputs = {}
    for leaf, array in zip(observations.leaves, observations.arrays(values, batch_shape), strict=True):
        if not is_finite(array):
            raise NonFiniteError("The observation holds a NaN or an infinity, so there is no action for it.")
        inputs[leaf.name] = array.reshape(rows, *leaf.shape)

    if mask is None and rows:
        reader = MaskReader(observations.space, interface.actions.space)
        mask = reader.read(observation, {}, batch_shape)
    if mask is not None:
        inputs[MASK_KEY] = _masks(interface.actions, mask, batch_shape)
        if without_legal_action(np.asarray(interface.legal_mask(inputs)), interface.actions.mask_sizes).any():
            raise ValueError("The action mask leaves no legal action. Each branch needs one.")

    if interface.players:
        inputs["player"] = _seats(interface.players, player, rows)

    if state is not None:
        states = _states(interface.state_size, state, batch_shape)
        if interface.state_size:
            inputs[STATE_KEY] = states
    return Arguments(inputs, batch_shape, group)


def _masks(actions: Actions, given: Mask, batch_shape: tuple[int, ...]) -> np.ndarray:
    """One mask may serve a whole batch."""
    mask = flat_mask(given, actions.space, batch_shape)
    check_mask_width(mask.shape, actions.mask_sizes)
    width = mask.shape[-1]
    if mask.shape[:-1] not in ((), batch_shape):
        raise ValueError(f"The action mask has shape {mask.shape}, but {(*batch_shape, width)} is needed here.")
    return np.broadcast_to(mask, (math.prod(batch_shape), width))


def _seats(players: int, given: ArrayLike | None, rows: int) -> np.ndarray:
    """One seat may serve a whole batch."""
    require_unmasked("player", given)
    seats = np.asarray(given)
    if seats.dtype.kind not in "iu":
        raise TypeError(f"This policy plays a game: pass player=, a seat from 0 to {players - 1}, not {given!r}.")
    outside = (seats < 0) | (seats >= players)
    if seats.shape not in ((), (rows,)) or outside.any():
        raise ValueError(f"player must be a seat from 0 to {players - 1}, or one for each observation, not {given!s}.")
    return np.broadcast_to(seats.astype(np.int32), (rows,))


def _states(size: int, given: ArrayLike, batch_shape: tuple[int, ...]) -> np.ndarray:
    require_unmasked("The state", given)
    states = np.asarray(given, np.float32)
    shape = (*batch_shape, size)
    if states.shape != shape:
        batch = batch_shape[0] if batch_shape else ""
        raise ValueError(
            f"The state has shape {states.shape}, but this observation needs {shape}. Start from "
            f"policy.initial_state({batch})."
        )
    if not is_finite(states):
        raise NonFiniteError("The state holds a NaN or an infinity, so there is no action for it.")
    return states.reshape(math.prod(batch_shape), size)
