"""The policy that users hold: from raw observations to valid actions, in NumPy."""

import functools
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import NonFiniteError
from tfrl.files import PathLike
from tfrl.policies.export import EXPORT, decision_function, write_export
from tfrl.policies.interface import Interface
from tfrl.spaces.actions import native_actions
from tfrl.spaces.masks import check_mask_width, flat_mask, without_legal_action
from tfrl.spaces.observations import MASK_KEY

Seed = int | np.random.Generator | None


class Policy:
    """A trained way of acting. Get one from `agent.policy` or `tfrl.load_policy`.

    Its calls take one raw observation or a batch, told apart by rank. A batch of Dicts is a Dict of arrays.
    """

    def __init__(self, interface: Interface, model: keras.Model | None) -> None:
        self._interface, self._model = interface, model
        self._exports = True  # False on the workers of a cluster that are not its chief.

    @property
    def model(self) -> keras.Model:
        """The Keras model. Its weights include the normaliser's statistics."""
        if self._model is None:
            raise AttributeError("A loaded policy has no Keras model. Restore an agent from a checkpoint to get one.")
        return self._model

    @property
    def observation_space(self) -> gymnasium.Space:
        """The space of one observation."""
        return self._interface.observations.space

    @property
    def action_space(self) -> gymnasium.Space:
        """The space of one action."""
        return self._interface.actions.space

    def act(
        self,
        observation: Any,
        *,
        action_mask: Any = None,
        deterministic: bool | None = None,
        seed: Seed = None,
        player: Any = None,
    ) -> Any:
        """An action that the environment accepts, or a batch of them.

        Args:
            observation: One observation or a batch.
            action_mask: The legal actions, flat or as Gymnasium's tuple. By default those of the observation's
                `"action_mask"` entry, or else all.
            deterministic: Whether to take the most likely action rather than draw one. True by default, except in a game.
            seed: An integer or a NumPy generator for the draw.
            player: In a game, the seat that acts, or a batch of seats.
        """
        if deterministic is None:
            deterministic = not self._interface.players
        generator = None if deterministic else np.random.default_rng(seed)
        outputs, single = self._run(observation, action_mask, player, generator)
        actions = native_actions(self.action_space, np.asarray(outputs["action"]))
        if not single:
            return actions
        return actions[0] if isinstance(self.action_space, gymnasium.spaces.Discrete) else actions[0, ...]

    def probabilities(self, observation: Any, *, action_mask: Any = None, player: Any = None) -> np.ndarray:
        """The probability of each choice of each branch, [..., sum of branch sizes]. The arguments are those of `act`."""
        if not self._interface.actions.sizes:
            raise TypeError(
                f"Only a policy with discrete actions has probabilities; this one acts in {self.action_space}."
            )
        outputs, single = self._run(observation, action_mask, player, None)
        probabilities = outputs["probabilities"].numpy()
        return probabilities[0] if single else probabilities

    def export(self, path: PathLike) -> None:
        """Writes a SavedModel that needs only TensorFlow. It replaces an earlier export, but no other folder."""
        self._export(path, {})

    def _export(self, path: PathLike, notes: dict[str, Any]) -> None:
        if self._model is None:
            raise TypeError("This policy was loaded from an export. Copy that folder instead of exporting it again.")
        if self._exports:
            write_export(path, self._interface, self._model, notes)

    @functools.cached_property
    def _decide(self) -> Any:
        return decision_function(self._interface, self.model).get_concrete_function()

    def _run(
        self, observation: Any, mask: Any, player: Any, generator: np.random.Generator | None
    ) -> tuple[dict[str, tf.Tensor], bool]:
        interface, observations = self._interface, self._interface.observations
        leaves = observations.split(observation)
        batch = np.shape(leaves[0])[:1] if np.ndim(leaves[0]) > len(observations.leaves[0].shape) else ()
        count = batch[0] if batch else 1
        inputs = [array if batch else array[None] for array in observations.arrays(leaves, batch)]
        if not all(np.isfinite(array).all() for array in inputs):
            raise NonFiniteError("The observation holds a NaN or an infinity, so there is no action for it.")
        if mask is None and observations.holds_mask:
            mask = observation.get(MASK_KEY)
        if mask is not None or interface.actions.sizes:
            inputs.append(self._masks(mask, batch, count))
        if player is not None or interface.players:
            inputs.append(self._seats(player, count))
        if interface.stochastic:
            inputs.append(self._noise(generator, count))
        return self._decide(*map(tf.constant, inputs)), not batch

    def _masks(self, mask: Any, batch: tuple[int, ...], count: int) -> np.ndarray:
        actions = self._interface.actions
        if mask is None:
            return np.ones((count, actions.size), bool)
        mask = flat_mask(mask, actions.space, batch)
        check_mask_width(mask.shape, actions.sizes)
        if mask.shape[:-1] not in ((), batch):
            raise ValueError(f"The action mask has shape {mask.shape}, but {(*batch, actions.size)} is needed here.")
        if without_legal_action(mask, actions.sizes).any():
            raise ValueError("The action mask leaves no legal action. Each branch needs one.")
        return np.broadcast_to(mask, (count, actions.size))

    def _seats(self, player: Any, count: int) -> np.ndarray:
        players, seats = self._interface.players, np.asarray(player)
        if not players:
            raise TypeError("player= is for policies that play games, and this one does not.")
        if seats.dtype.kind not in "iu":
            raise TypeError(f"This policy plays a game: pass player=, a seat from 0 to {players - 1}, not {player!r}.")
        if seats.shape not in ((), (count,)) or ((seats < 0) | (seats >= players)).any():
            raise ValueError(
                f"player must be a seat from 0 to {players - 1}, or one for each observation, not {player}."
            )
        return np.broadcast_to(seats.astype(np.int32), (count,))

    def _noise(self, generator: np.random.Generator | None, count: int) -> np.ndarray:
        actions = self._interface.actions
        shape = (count, *actions.noise_shape)
        if generator is None:
            return np.zeros(shape, np.float32)
        return (generator.gumbel if actions.sizes else generator.normal)(size=shape).astype(np.float32)


def load_policy(path: PathLike) -> Policy:
    """Opens what `policy.export` wrote. A SavedModel is a program: load only those that you trust."""
    folder, manifest = EXPORT.open(path)
    policy = Policy(Interface.from_dict(manifest["interface"]), model=None)
    saved = tf.saved_model.load(str(folder))
    # The function holds its variables only weakly, so the loaded object has to stay alive beside it.
    vars(policy).update(_saved=saved, _decide=saved.decide.get_concrete_function())
    return policy
