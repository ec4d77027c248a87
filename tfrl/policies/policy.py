"""The policy that users hold: from raw observations to valid actions, in NumPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import CheckpointError, NonFiniteError
from tfrl.graph.functions import graph_function, on_arrays
from tfrl.policies.export import EXPORT, write_export
from tfrl.policies.interface import Interface
from tfrl.spaces.actions import native_actions
from tfrl.spaces.masks import check_mask_width, flat_mask, without_legal_action
from tfrl.spaces.observations import MASK_KEY
from tfrl.storage.files import PathLike, plain_path
from tfrl.storage.folders import stored_format

Seed = int | np.random.Generator | None


class Policy:
    """A trained way of acting. Get one from `agent.policy` or `tfrl.load_policy`.

    Its calls take one raw observation or a batch, told apart by rank. A batch of Dicts is a Dict of arrays.
    """

    def __init__(self, interface: Interface, model: keras.Model | None, *, saved: Any = None) -> None:
        self.interface = interface
        self._model = model
        self.saved = saved
        self._graphs: dict[tuple[str, ...], Callable[..., list[np.ndarray]]] = {}
        self.writes_exports = True  # False on the workers of a cluster that are not its chief.
        self.origin: Callable[[], dict[str, Any]] = dict  # Tells the run that trains it from others.

    @property
    def model(self) -> keras.Model:
        """The Keras model. Its weights include the normaliser's statistics."""
        if self._model is None:
            raise AttributeError("A loaded policy has no Keras model. Restore an agent from a checkpoint to get one.")
        return self._model

    @property
    def observation_space(self) -> gymnasium.Space:
        """The space of one observation."""
        return self.interface.observations.space

    @property
    def action_space(self) -> gymnasium.Space:
        """The space of one action."""
        return self.interface.actions.space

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
            deterministic: Whether to take the most likely action or to draw one. True by default, except in a game.
            seed: An integer or a NumPy generator for the draw.
            player: In a game, the seat that acts, or a batch of seats.
        """
        if deterministic is None:
            deterministic = not self.interface.players
        inputs, batch = self._inputs(observation, action_mask, player)
        if self.interface.stochastic and not deterministic:
            inputs["noise"] = self._noise(seed, batch[0] if batch else 1)
        actions = native_actions(self.action_space, self._run("action", inputs))
        if batch:
            return actions
        return actions[0] if isinstance(self.action_space, gymnasium.spaces.Discrete) else actions[0, ...]

    def probabilities(self, observation: Any, *, action_mask: Any = None, player: Any = None) -> np.ndarray:
        """The probability of each choice of each branch, [..., sum of branch sizes]. It takes what `act` does."""
        if not self.interface.actions.discrete:
            raise TypeError(
                f"Only a policy with discrete actions has probabilities; this one acts in {self.action_space}."
            )
        inputs, batch = self._inputs(observation, action_mask, player)
        probabilities = self._run("probabilities", inputs)
        return probabilities if batch else probabilities[0]

    def export(self, path: PathLike) -> None:
        """Writes a SavedModel that needs only TensorFlow. It replaces an earlier export, but no other folder."""
        if self._model is None:
            raise TypeError("This policy was loaded from an export. Copy that folder instead of exporting it again.")
        if self.writes_exports:
            write_export(path, self.interface, self._model, {})

    def _inputs(self, observation: Any, mask: Any, player: Any) -> tuple[dict[str, np.ndarray], tuple[int, ...]]:
        """Checked batches by name, and the batch shape that the caller used."""
        observations = self.interface.observations
        leaves = observations.split(observation)
        batch = np.shape(leaves[0])[:1] if np.ndim(leaves[0]) > len(observations.leaves[0].shape) else ()
        arrays = observations.arrays(leaves, batch)
        count = batch[0] if batch else 1
        if not all(np.isfinite(array).all() for array in arrays):
            raise NonFiniteError("The observation holds a NaN or an infinity, so there is no action for it.")
        inputs = {
            leaf.name: each if batch else each[None] for leaf, each in zip(observations.leaves, arrays, strict=True)
        }
        if mask is None and observations.holds_mask:
            mask = observation.get(MASK_KEY)
        if mask is not None:
            inputs[MASK_KEY] = self._masks(mask, batch, count)
        if player is not None or self.interface.players:
            inputs["player"] = self._seats(player, count)
        return inputs, batch

    def _run(self, output: str, inputs: dict[str, np.ndarray]) -> np.ndarray:
        key = (output, *inputs)
        if key not in self._graphs:
            self._graphs[key] = on_arrays(decision_graph(self, output, list(inputs)))
        result, valid = self._graphs[key](*inputs.values())
        if not valid.all():
            raise NonFiniteError("The network's output for this observation is NaN or infinite, so there is no action.")
        return result

    def _masks(self, mask: Any, batch: tuple[int, ...], count: int) -> np.ndarray:
        actions = self.interface.actions
        mask = flat_mask(mask, actions.space, batch)
        check_mask_width(mask.shape, actions.sizes)
        if mask.shape[:-1] not in ((), batch):
            raise ValueError(f"The action mask has shape {mask.shape}, but {(*batch, actions.size)} is needed here.")
        if without_legal_action(mask, actions.sizes).any():
            raise ValueError("The action mask leaves no legal action. Each branch needs one.")
        return np.broadcast_to(mask, (count, actions.size))

    def _seats(self, player: Any, count: int) -> np.ndarray:
        players = self.interface.players
        seats = np.asarray(player)
        if not players:
            raise TypeError("player= is for policies that play games, and this one does not.")
        if seats.dtype.kind not in "iu":
            raise TypeError(f"This policy plays a game: pass player=, a seat from 0 to {players - 1}, not {player!r}.")
        if seats.shape not in ((), (count,)) or ((seats < 0) | (seats >= players)).any():
            raise ValueError(
                f"player must be a seat from 0 to {players - 1}, or one for each observation, not {player}."
            )
        return np.broadcast_to(seats.astype(np.int32), (count,))

    def _noise(self, seed: Seed, count: int) -> np.ndarray:
        actions = self.interface.actions
        generator = np.random.default_rng(seed)
        draw = generator.gumbel if actions.discrete else generator.normal
        return draw(size=(count, *actions.noise_shape)).astype(np.float32)


def decision_graph(policy: Policy, output: str, names: list[str]) -> tf.types.experimental.ConcreteFunction:
    """A graph from just these inputs to this output and `valid`. It allows all actions and adds no noise by default."""
    specs = {spec.name: spec for spec in policy.interface.inputs("decide")}

    def decide(*tensors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        given = dict(zip(names, tensors, strict=True))
        count = tf.shape(tensors[0])[0]
        for name in specs.keys() - given.keys():
            given[name] = tf.fill([count, *specs[name].shape[1:]], True if name == MASK_KEY else 0.0)
        if policy.saved is None:
            outputs = policy.interface.decide(policy.model, given)
        else:
            outputs = policy.saved.decide(*(given[name] for name in specs))
        return outputs[output], outputs.get("valid", tf.constant(True))  # The first exports had no such output.

    return graph_function(decide, xla=False).get_concrete_function(*(specs[name] for name in names))


def load_policy(path: PathLike) -> Policy:
    """Opens what `policy.export` wrote. A SavedModel is a program: load only those that you trust."""
    found = stored_format(Path(path))
    if found == "checkpoint" or (found is None and Path(path, "checkpoints").is_dir()):
        kept = Path(path, "export")
        remedy = f"Load its export, {kept}, or write a new one" if stored_format(kept) == "export" else "Write one"
        raise CheckpointError(f"{path} holds a run's training state, not an export. {remedy}: tfrl export RUN FOLDER")
    folder, manifest = EXPORT.open(path)
    with plain_path(folder) as plain:
        return Policy(Interface.from_dict(manifest["interface"]), None, saved=tf.saved_model.load(str(plain)))
