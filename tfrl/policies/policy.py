"""The policy that users hold: from raw observations to valid actions, in NumPy."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfrl.core.errors import CheckpointError, NonFiniteError
from tfrl.core.graph.functions import graph_function, on_arrays
from tfrl.core.settings import Natural, checked
from tfrl.core.spaces.actions import native_actions
from tfrl.core.spaces.bounds import float32_bounds
from tfrl.core.spaces.checks import is_finite
from tfrl.core.spaces.mask_sources import MaskReader
from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.masks import check_mask_width, flat_mask, without_legal_action
from tfrl.core.spaces.nests import parts_of, row_of
from tfrl.core.spaces.observations import MASK_KEY, Observations
from tfrl.core.storage.files import PathLike, plain_path
from tfrl.core.storage.folders import stored_format
from tfrl.policies.export import EXPORT, SUFFIXES, rewrite_export, serve_model, serve_saved, write_export
from tfrl.policies.interface import STATE_KEY, Interface

Seed = int | np.random.Generator | None


class Policy:
    """A trained way of acting. Get one from `agent.policy` or `tfrl.load_policy`.

    Its calls take one raw observation or a batch, told apart by rank. A batch of Dicts is a Dict of arrays.
    """

    def __init__(self, interface: Interface, model: keras.Model | None, *, saved: Any = None) -> None:
        self.interface = interface
        self._model = model
        self.shown_model: keras.Model | None = None  # For users: the same variables, with outputs in the task's units.
        self.saved = saved
        self._graphs: dict[tuple[Any, ...], Callable[..., list[np.ndarray]]] = {}
        self.writes_exports = True  # False on the workers of a cluster that are not its chief.
        self.trained_by: dict[str, Any] = {}  # The agent, its network and its config, as JSON data.
        self.own_way: Callable[[], bool] = lambda: not interface.players  # Whether it is best played without draws.

    @property
    def deterministic(self) -> bool:
        """Whether `act`, `step`, `evaluate` and exports take the most likely action, unless they are told otherwise."""
        return self.own_way()

    @property
    def model(self) -> keras.Model:
        """The Keras model. Its weights include the normaliser's statistics."""
        return self.acting_model if self.shown_model is None else self.shown_model

    @property
    def acting_model(self) -> keras.Model:
        """The model whose outputs choose the actions. Only their units may differ from those of `model`."""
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
            action_mask: The legal actions, flat or as Gymnasium's `sample` takes them. By default those of the
                observation's mask entry, such as `"action_mask"`. A policy that was trained with masks needs one.
            deterministic: Whether to take the most likely action or to draw one. By default, `policy.deterministic`.
            seed: An integer or a NumPy generator for the draw.
            player: In a game, the seat that acts, or a batch of seats.
        """
        if self.interface.state_size:
            raise TypeError(
                "This policy is recurrent, so it needs its state: start each episode with state = "
                "policy.initial_state(), and call action, state = policy.step(observation, state)."
            )
        return self._step(observation, None, action_mask, deterministic, seed, player)[0]

    def initial_state(self, batch: int | None = None) -> np.ndarray:
        """The state at the start of an episode: zeros, [size] or [batch, size]. Without recurrence the size is 0."""
        shape = () if batch is None else (checked("batch", batch, Natural),)
        return np.zeros((*shape, self.interface.state_size), np.float32)

    def step(
        self,
        observation: Any,
        state: Any,
        *,
        action_mask: Any = None,
        deterministic: bool | None = None,
        seed: Seed = None,
        player: Any = None,
    ) -> tuple[Any, np.ndarray]:
        """An action, as from `act`, and the state for the next step. It serves every policy, recurrent or not.

        `state` comes from `initial_state` at the start of an episode, and then from the step before. In a batch, set
        a row to zeros when its episode ends.
        """
        if state is None:
            raise TypeError("step needs a state. At the start of an episode, that is policy.initial_state().")
        return self._step(observation, state, action_mask, deterministic, seed, player)

    def probabilities(
        self, observation: Any, *, action_mask: Any = None, player: Any = None, state: Any = None
    ) -> np.ndarray:
        """The probability of each choice of each branch, [..., sum of branch sizes].

        It takes what `step` does. Without a mask, all choices count as legal.
        """
        if not self.interface.actions.branches:
            raise TypeError(
                f"Only a policy with discrete actions has probabilities; this one acts in {self.action_space}."
            )
        if self.interface.state_size and state is None:
            raise TypeError("This policy is recurrent. Pass state=, the one that step would get with this observation.")
        inputs, batch = self._inputs(observation, action_mask, player, state)
        (probabilities,) = self._run(["probabilities"], inputs)
        return probabilities if batch else probabilities[0]

    def export(self, path: PathLike, *, deterministic: bool | None = None) -> None:
        """Writes one file if `path` ends in .onnx or .tflite, and otherwise a SavedModel that needs only TensorFlow.

        A folder replaces an earlier export of the same run. That of another run, or a run's best, is first copied to
        `path`-earlier-N, and any other folder is refused. A file is kept only if it acts as this policy does.

        Args:
            path: Where to write.
            deterministic: Whether the export takes the most likely action or draws one. By default, as `act` does.
        """
        deterministic = checked("deterministic", deterministic, bool | None)
        if deterministic is None:
            deterministic = self.deterministic
        if not self.writes_exports:
            return
        notes = {"trained_by": self.trained_by}
        if Path(path).suffix.lower() in SUFFIXES:
            self._export_file(Path(path), deterministic)
        elif self.saved is None:
            write_export(path, self.interface, self.acting_model, notes, deterministic)
        else:
            rewrite_export(path, self.interface, self.saved, notes, deterministic)

    def _export_file(self, path: Path, deterministic: bool) -> None:
        # Here, since it imports tensorflow.lite, which training does without.
        from tfrl.policies.portable.writing import Original, write_portable

        if self.saved is None:
            serve = functools.partial(serve_model, self.interface, self.acting_model, deterministic)
            variables = [each.value for each in self.acting_model.weights]
        else:
            serve = functools.partial(serve_saved, self.interface, self.saved, deterministic)
            variables = list(self.saved.variables)
        draws = self.interface.stochastic and not deterministic
        write_portable(path, Original(self.interface, serve, functools.partial(_decide, self), variables, draws))

    def _step(
        self, observation: Any, state: Any, mask: Any, deterministic: bool | None, seed: Seed, player: Any
    ) -> tuple[Any, np.ndarray]:
        interface = self.interface
        actions = interface.actions
        if deterministic is None:
            deterministic = self.deterministic
        inputs, batch = self._inputs(observation, mask, player, state)
        if interface.masked and MASK_KEY not in inputs and batch != (0,):
            width = sum(actions.mask_sizes)
            raise TypeError(
                "This policy was trained with action masks, so without one it may take a forbidden action. Pass "
                f"action_mask=, such as info['action_mask'], or np.ones({width}, bool) if all are legal."
            )
        count = batch[0] if batch else 1
        if interface.stochastic and not deterministic:
            inputs["noise"] = actions.numpy_noise(count, np.random.default_rng(seed)).astype(np.float32)
        if interface.state_size:
            *parts, state = self._run([*actions.names, STATE_KEY], inputs)
        else:
            parts = self._run(actions.names, inputs)
            state = np.zeros((count, 0), np.float32)
        action = native_actions(actions.space, actions.join(parts))
        return (action, state) if batch else (row_of(actions.space, action, 0), state[0])

    def _inputs(
        self, observation: Any, mask: Any, player: Any, state: Any
    ) -> tuple[dict[str, np.ndarray], tuple[int, ...]]:
        """Checked batches by name, and the batch shape that the caller used."""
        observations = self.interface.observations
        leaves = observations.split(observation)
        batch = observations.leaves[0].batch_shape(leaves[0])
        arrays = observations.arrays(leaves, batch)
        count = batch[0] if batch else 1
        if not all(map(is_finite, arrays)):
            raise NonFiniteError("The observation holds a NaN or an infinity, so there is no action for it.")
        inputs = {
            leaf.name: each if batch else each[None] for leaf, each in zip(observations.leaves, arrays, strict=True)
        }
        if mask is None and count:
            mask = MaskReader(self.observation_space, self.action_space).read(observation, {}, batch)
        if mask is not None:
            inputs[MASK_KEY] = self._masks(mask, batch, count)
        if player is not None or self.interface.players:
            inputs["player"] = self._seats(player, count)
        if state is not None:
            states = self._states(state, batch)
            if self.interface.state_size:
                inputs[STATE_KEY] = states
        return inputs, batch

    def _run(self, outputs: Sequence[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        key = (tuple(outputs), *inputs)
        if key not in self._graphs:
            self._graphs[key] = on_arrays(decision_graph(self, outputs, list(inputs)))
        *results, valid = self._graphs[key](*inputs.values())
        if np.count_nonzero(valid) < valid.size:
            raise NonFiniteError("The network's output for this observation is NaN or infinite, so there is no action.")
        return results

    def _masks(self, mask: Any, batch: tuple[int, ...], count: int) -> np.ndarray:
        actions = self.interface.actions
        mask = flat_mask(mask, actions.space, batch)
        check_mask_width(mask.shape, actions.mask_sizes)
        width = mask.shape[-1]
        if mask.shape[:-1] not in ((), batch):
            raise ValueError(f"The action mask has shape {mask.shape}, but {(*batch, width)} is needed here.")
        if without_legal_action(mask, actions.mask_sizes).any():
            raise ValueError("The action mask leaves no legal action. Each branch needs one.")
        return np.broadcast_to(mask, (count, width))

    def _seats(self, player: Any, count: int) -> np.ndarray:
        players = self.interface.players
        require_unmasked("player", player)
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

    def _states(self, state: Any, batch: tuple[int, ...]) -> np.ndarray:
        require_unmasked("The state", state)
        states = np.asarray(state, np.float32)
        shape = (*batch, self.interface.state_size)
        if states.shape != shape:
            raise ValueError(
                f"The state has shape {states.shape}, but this observation needs {shape}. Start from "
                f"policy.initial_state({batch[0] if batch else ''})."
            )
        if not np.isfinite(states).all():
            raise NonFiniteError("The state holds a NaN or an infinity, so there is no action for it.")
        return states if batch else states[None]


def mask_for(policy: Policy, task_mask: np.ndarray | None) -> np.ndarray | None:
    """The `action_mask` for a policy that plays a task. A task that gives no mask, or an empty one, forbids nothing."""
    if task_mask is not None and task_mask.size:
        return task_mask
    if policy.interface.masked:
        return np.ones(sum(policy.interface.actions.mask_sizes), bool)
    return None


def require_spaces(policy: Policy, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
    """Raises unless `policy` can play a task with these spaces."""
    require_layout(policy, observation_space, action_space)
    for (_, own), (_, allowed) in zip(parts_of(policy.action_space), parts_of(action_space), strict=True):
        if isinstance(own, gymnasium.spaces.Box) and not _lies_within(own, allowed):
            raise ValueError(
                f"The policy acts in {own}, but this task takes only {allowed}. Wrap the task in Gymnasium's "
                "ClipAction or RescaleAction, or train for it: start_from gives a new agent this policy's weights."
            )


def _lies_within(own: gymnasium.spaces.Box, allowed: gymnasium.spaces.Box) -> bool:
    """Whether `allowed` holds every action of `own`, as closely as float32 can tell."""
    gives_fractions = np.issubdtype(own.dtype, np.floating) and not np.issubdtype(allowed.dtype, np.floating)
    low, high = float32_bounds(own)
    least, greatest = float32_bounds(allowed)
    # Those are rounded inwards, so a float32 bound of 0.1 lies one step outside a float64 one.
    within = (np.nextafter(low, high) >= least) & (np.nextafter(high, low) <= greatest)
    return bool(within.all()) and not gives_fractions


def require_layout(policy: Policy, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
    """Raises unless the inputs and outputs of `policy` stand for the same in these spaces, bounds aside."""

    def choices(space: gymnasium.Space) -> list[Any]:
        """The parts in their order, which is that of a mask."""
        return [(path, each.shape, isinstance(each, gymnasium.spaces.Box) or each) for path, each in parts_of(space)]

    if Observations(observation_space).layout() != policy.interface.observations.layout():
        raise ValueError(f"The policy observes {policy.observation_space}, but this task shows {observation_space}.")
    if choices(action_space) != choices(policy.action_space):
        raise ValueError(f"The policy acts in {policy.action_space}, but this task takes {action_space}.")


def decision_graph(policy: Policy, wanted: str | Sequence[str], names: list[str]) -> Any:
    """A graph from just these inputs to the wanted outputs and `valid`. By default all is legal, with no noise."""
    specs = {spec.name: spec for spec in policy.interface.inputs("decide")}

    def decide(*tensors: tf.Tensor) -> tuple[tf.Tensor, ...]:
        outputs = _decide(policy, dict(zip(names, tensors, strict=True)))
        valid = outputs.get("valid", tf.constant(True))  # The first exports had no such output.
        return *(outputs[name] for name in tf.nest.flatten(wanted)), valid

    return graph_function(decide, xla=False).get_concrete_function(*(specs[name] for name in names))


def _decide(policy: Policy, given: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """`Interface.decide`, for a live or a loaded policy."""
    if policy.saved is None:
        return policy.interface.decide(policy.acting_model, given)
    count = tf.shape(next(iter(given.values())))[0]

    def default(spec: tf.TensorSpec) -> tf.Tensor:
        return tf.fill([count, *spec.shape[1:]], True if spec.name == MASK_KEY else 0.0)

    specs = policy.interface.inputs("decide")
    return policy.saved.decide(*(given[spec.name] if spec.name in given else default(spec) for spec in specs))


def load_policy(path: PathLike) -> Policy:
    """Opens what `policy.export` wrote. A SavedModel is a program: load only those that you trust."""
    if Path(path).suffix.lower() in SUFFIXES and Path(path).is_file():
        raise CheckpointError(
            f"{path} is a file for another runtime, and load_policy opens only a SavedModel folder. Run an .onnx file "
            "with onnxruntime and a .tflite file with ai-edge-litert, or load a folder that policy.export(FOLDER) or "
            "tfrl export RUN FOLDER wrote."
        )
    found = stored_format(Path(path))
    if found == "checkpoint" or (found is None and Path(path, "checkpoints").is_dir()):
        kept = Path(path, "export")
        remedy = f"Load its export, {kept}, or write a new one" if stored_format(kept) == "export" else "Write one"
        raise CheckpointError(f"{path} holds a run's training state, not an export. {remedy}: tfrl export RUN FOLDER")
    folder, manifest = EXPORT.open(path)
    with plain_path(folder) as plain:
        policy = Policy(Interface.from_dict(manifest["interface"]), None, saved=tf.saved_model.load(str(plain)))
    policy.trained_by = manifest["notes"].get("trained_by", {})
    deterministic = manifest.get("deterministic", policy.deterministic)
    policy.own_way = lambda: deterministic
    return policy
