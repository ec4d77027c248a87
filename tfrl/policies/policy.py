"""The policy that users hold: from raw observations to valid actions, in NumPy."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfrl.core.errors import CheckpointError, NonFiniteError
from tfrl.core.graph.functions import graph_function, on_arrays
from tfrl.core.settings import Natural, checked
from tfrl.core.spaces.actions import native_actions
from tfrl.core.spaces.bounds import float32_bounds
from tfrl.core.spaces.masks import Mask
from tfrl.core.spaces.nests import Nest, parts_of, row_of
from tfrl.core.spaces.observations import MASK_KEY, Observations
from tfrl.core.spaces.sets import Pick, with_set_limits
from tfrl.core.storage.files import PathLike, plain_path
from tfrl.core.storage.folders import stored_format
from tfrl.math.distributions import Distribution
from tfrl.policies.arguments import Arguments, checked_arguments
from tfrl.policies.export import EXPORT, SUFFIXES, SavedModel, rewrite_export, serve_model, serve_saved, write_export
from tfrl.policies.interface import STATE_KEY, Interface, Tensors, row_count
from tfrl.policies.log_record import LogRecord
from tfrl.policies.team_calls import choices_of_group

Seed = int | np.random.Generator | None


class Policy:
    """A trained way of acting. Get one from `agent.policy` or `tfrl.load_policy`.

    Its calls take one raw observation or a batch, told apart by rank. A batch of Dicts is a Dict of arrays.
    """

    def __init__(self, interface: Interface, model: keras.Model | None, *, saved: SavedModel | None = None) -> None:
        self.interface = interface
        self._model = model
        self.shown_model: keras.Model | None = None  # For users: the same variables, with outputs in the task's units.
        self.saved: SavedModel = saved  # None for a live policy.
        self._graphs: dict[tuple[tuple[str, ...], ...], Callable[..., list[np.ndarray]]] = {}
        self.writes_exports = True  # False on the workers of a cluster that are not its chief.
        self.trained_by: dict[str, Any] = {}  # The agent, its network and its config, as JSON data.
        self.log_record = LogRecord()
        self.own_way: Callable[[], bool] = lambda: not interface.plays_game  # Whether it is best without draws.
        self.read_gains: Callable[[], dict[str, np.ndarray]] | None = None  # Set if it is a PID controller.
        # Set while it trains for a team: from a joint observation and mask to the distribution of the joint action.
        self.joint_distribution: Callable[[tuple[tf.Tensor, ...], tf.Tensor], Distribution] | None = None

    def become(self, successor: "Policy") -> None:
        """Takes the place of the policy that its agent has just built anew, for whoever holds this one."""
        successor.log_record = self.log_record
        self.__dict__ = successor.__dict__

    @property
    def categories(self) -> dict[str, list[str]]:
        """For each column of text in the table that it learned from, the names that the numbers 0, 1, ... stand for."""
        return dict(self.log_record.categories)

    @property
    def deterministic(self) -> bool:
        """Whether `act`, `step`, `evaluate` and exports take the most likely action, unless they are told otherwise."""
        return self.own_way()

    @property
    def gains(self) -> dict[str, np.ndarray]:
        """A PID controller's `kp`, `ki`, `kd` and `filter_time`, with an entry for each action, in the plant's units.

        With e = set point - y, its action is kp e + ki (integral of e) - kd s / (filter_time s + 1) y.
        """
        if self.read_gains is None:
            raise AttributeError('Only a PID controller has gains. Train one with PPGConfig(controller="pid").')
        return self.read_gains()

    @property
    def model(self) -> keras.Model:
        """The Keras model. Its weights include the normaliser's statistics."""
        if self.shown_model is not None:
            return self.shown_model
        return self.acting_model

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
        observation: Nest,
        *,
        action_mask: Mask | None = None,
        deterministic: bool | None = None,
        seed: Seed = None,
        player: ArrayLike | None = None,
    ) -> Nest:
        """An action that the environment accepts, or a batch of them.

        Args:
            observation: One observation or a batch.
            action_mask: The legal actions, flat or as Gymnasium's `sample` takes them. By default those of the
                observation's mask entry, such as `"action_mask"`. A policy that was trained with masks needs one.
            deterministic: Whether to take the most likely action or to draw one. By default, `policy.deterministic`.
            seed: An integer or a NumPy generator for the draw.
            player: In a game, the seat that acts, and in a team, the member. It may be a batch.
        """
        if self.interface.state_size:
            raise TypeError(
                "This policy is recurrent, so it needs its state: start each episode with state = "
                "policy.initial_state(), and call action, state = policy.step(observation, state)."
            )
        arguments = checked_arguments(self.interface, observation, action_mask, player, state=None)
        action, _ = self._step(arguments, deterministic, seed)
        return action

    def initial_state(self, batch: int | None = None) -> np.ndarray:
        """The state at the start of an episode: zeros, [size] or [batch, size]. Without recurrence the size is 0."""
        size = self.interface.state_size
        if batch is None:
            return np.zeros(size, np.float32)
        return np.zeros((checked("batch", batch, Natural), size), np.float32)

    def step(
        self,
        observation: Nest,
        state: ArrayLike,
        *,
        action_mask: Mask | None = None,
        deterministic: bool | None = None,
        seed: Seed = None,
        player: ArrayLike | None = None,
    ) -> tuple[Nest, np.ndarray]:
        """An action, as from `act`, and the state for the next step. It serves every policy, recurrent or not.

        `state` comes from `initial_state` at the start of an episode, and then from the step before. In a batch, set
        a row to zeros when its episode ends.
        """
        if state is None:
            raise TypeError("step needs a state. At the start of an episode, that is policy.initial_state().")
        arguments = checked_arguments(self.interface, observation, action_mask, player, state)
        return self._step(arguments, deterministic, seed)

    def probabilities(
        self,
        observation: Nest,
        *,
        action_mask: Mask | None = None,
        player: ArrayLike | None = None,
        state: ArrayLike | None = None,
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
        arguments = checked_arguments(self.interface, observation, action_mask, player, state)
        (probabilities,) = self._run(["probabilities"], arguments.inputs)
        if self.interface.team and arguments.group is not None:
            own = choices_of_group(self.interface.team, arguments.group, self.interface.actions.bins)
            probabilities = probabilities[:, own]
        if arguments.batch_shape:
            return probabilities
        return probabilities[0]

    def export(self, path: PathLike, *, deterministic: bool | None = None) -> None:
        """Writes a file if `path` ends in .onnx, .tflite or .c, and otherwise a SavedModel that needs only TensorFlow.

        A folder replaces an earlier export of the same run. That of another run, or a run's best, is first copied to
        `path`-earlier-N, and any other folder is refused. A file is kept only if it acts as this policy does.
        A C file comes with a header of the same stem, and neither replaces a file that tfrl did not write.

        Args:
            path: Where to write.
            deterministic: Whether the export takes the most likely action or draws one. By default, as `act` does.
        """
        deterministic = checked("deterministic", deterministic, bool | None)
        if deterministic is None:
            deterministic = self.deterministic
        if not self.writes_exports:
            return
        notes = {"trained_by": self.trained_by, **self.log_record.as_entries()}
        if self.read_gains is not None:
            notes["gains"] = {name: values.tolist() for name, values in self.gains.items()}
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
        decide = functools.partial(_decide, self)
        write_portable(path, Original(self.interface, serve, decide, variables, draws))

    def _step(self, arguments: Arguments, deterministic: bool | None, seed: Seed) -> tuple[Nest, np.ndarray]:
        interface = self.interface
        actions = interface.actions
        inputs = arguments.inputs
        if interface.masked and MASK_KEY not in inputs and arguments.rows:
            width = sum(actions.mask_sizes)
            raise TypeError(
                "This policy was trained with action masks, so without one it may take a forbidden action. Pass "
                f"action_mask=, such as info['action_mask'], or np.ones({width}, bool) if all are legal."
            )
        if deterministic is None:
            deterministic = self.deterministic
        if interface.stochastic and not deterministic:
            noise = actions.numpy_noise(arguments.rows, np.random.default_rng(seed))
            inputs["noise"] = noise.astype(np.float32)

        if interface.state_size:
            *parts, state = self._run([*actions.names, STATE_KEY], inputs)
        else:
            parts = self._run(actions.names, inputs)
            state = np.zeros((arguments.rows, 0), np.float32)
        action = native_actions(actions.space, actions.join(parts))
        if not arguments.batch_shape:
            action = row_of(actions.space, action, 0)
            state = state[0]
        if arguments.group is not None:
            action = action[arguments.group]
        return action, state

    def _run(self, outputs: Sequence[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The named outputs, from a graph that is traced once for each set of outputs and inputs."""
        key = (tuple(outputs), tuple(inputs))
        if key not in self._graphs:
            self._graphs[key] = on_arrays(decision_graph(self, outputs, list(inputs)))
        *results, valid = self._graphs[key](*inputs.values())
        if np.count_nonzero(valid) < valid.size:
            raise NonFiniteError("The network's output for this observation is NaN or infinite, so there is no action.")
        return results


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
    shown = Observations(with_set_limits(observation_space, action_space))
    for own_leaf, leaf in zip(policy.interface.observations.leaves, shown.leaves, strict=True):
        if own_leaf.shape != leaf.shape:
            raise ValueError(
                f"The policy takes {leaf.name} with most={own_leaf.shape[0]}, but this task has most={leaf.shape[0]}. "
                "Make them equal, or give this policy's weights to a new agent on this task with start_from."
            )
    allowed_parts = dict(parts_of(action_space))
    for path, own in parts_of(policy.action_space):
        allowed = allowed_parts[path]
        if isinstance(own, gymnasium.spaces.Box) and not _lies_within(own, allowed):
            raise ValueError(
                f"The policy acts in {own}, but this task takes only {allowed}. Wrap the task in Gymnasium's "
                "ClipAction or RescaleAction, or train for it: start_from gives a new agent this policy's weights."
            )


def _lies_within(own: gymnasium.spaces.Box, allowed: gymnasium.spaces.Box) -> bool:
    """Whether `allowed` holds every action of `own`, as closely as float32 can tell."""
    if np.issubdtype(own.dtype, np.floating) and not np.issubdtype(allowed.dtype, np.floating):
        return False
    low, high = float32_bounds(own)
    least, greatest = float32_bounds(allowed)
    # Those are rounded inwards, so a float32 bound of 0.1 lies one step outside a float64 one.
    low_fits = np.nextafter(low, high) >= least
    high_fits = np.nextafter(high, low) <= greatest
    return bool(low_fits.all() and high_fits.all())


def require_layout(policy: Policy, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
    """Raises unless the inputs and outputs of `policy` stand for the same in these spaces, bounds aside."""
    if Observations(observation_space).layout() != policy.interface.observations.layout():
        raise ValueError(f"The policy observes {policy.observation_space}, but this task shows {observation_space}.")
    if _action_layout(action_space) != _action_layout(policy.action_space):
        raise ValueError(f"The policy acts in {policy.action_space}, but this task takes {action_space}.")


def _action_layout(space: gymnasium.Space) -> list[tuple[object, ...]]:
    """The parts in their order, which is that of a mask. Of a Box only the shape counts, and of a Pick its set."""
    layout: list[tuple[object, ...]] = []
    for path, part in parts_of(space):
        if isinstance(part, gymnasium.spaces.Box):
            layout.append((path, "Box", part.shape))
        elif isinstance(part, Pick):
            layout.append((path, "Pick", part.path))
        else:
            layout.append((path, part))
    return layout


def decision_graph(
    policy: Policy, wanted: str | Sequence[str], names: list[str]
) -> tf.types.experimental.ConcreteFunction:
    """A graph from just these inputs to the wanted outputs and `valid`. By default all is legal, with no noise."""

    def decide(*tensors: tf.Tensor) -> tuple[tf.Tensor, ...]:
        outputs = _decide(policy, dict(zip(names, tensors, strict=True)))
        results = [outputs[name] for name in tf.nest.flatten(wanted)]
        valid = outputs.get("valid", tf.constant(True))  # A stored export may lack this output.
        return *results, valid

    specs_by_name = {spec.name: spec for spec in policy.interface.inputs("decide")}
    specs = [specs_by_name[name] for name in names]
    return graph_function(decide, xla=False).get_concrete_function(*specs)


def _decide(policy: Policy, given: Tensors) -> Tensors:
    """`Interface.decide`, for a live or a loaded policy."""
    if policy.saved is None:
        return policy.interface.decide(policy.acting_model, given)

    # A stored function takes all its inputs, so those that were left out get values without an effect.
    rows = row_count(given)
    arguments = []
    for spec in policy.interface.inputs("decide"):
        if spec.name in given:
            arguments.append(given[spec.name])
        elif spec.name == MASK_KEY:
            arguments.append(tf.fill([rows, *spec.shape[1:]], True))
        else:
            arguments.append(tf.fill([rows, *spec.shape[1:]], 0.0))
    return policy.saved.decide(*arguments)


def load_policy(path: PathLike) -> Policy:
    """Opens what `policy.export` wrote. A SavedModel is a program: load only those that you trust."""
    _refuse_other_outputs(Path(path))
    folder, manifest = EXPORT.open(path)
    interface = Interface.from_dict(manifest["interface"])
    with plain_path(folder) as plain:
        saved = tf.saved_model.load(str(plain))
    policy = Policy(interface, None, saved=saved)
    policy.trained_by = manifest["notes"].get("trained_by", {})
    policy.log_record = LogRecord.from_entries(manifest["notes"])
    deterministic = manifest.get("deterministic", policy.deterministic)
    policy.own_way = lambda: deterministic
    if gains := manifest["notes"].get("gains"):
        policy.read_gains = lambda: {name: np.array(values) for name, values in gains.items()}
    return policy


def _refuse_other_outputs(path: Path) -> None:
    """Raises with the remedy if `path` is something else that tfrl writes."""
    if path.suffix.lower() in SUFFIXES and path.is_file():
        raise CheckpointError(
            f"{path} is a file for another runtime, and load_policy opens only a SavedModel folder. Run an .onnx file "
            "with onnxruntime and a .tflite file with ai-edge-litert, compile a .c file, or load a folder that "
            "policy.export(FOLDER) or tfrl export RUN FOLDER wrote."
        )
    found = stored_format(path)
    is_run_folder = found is None and (path / "checkpoints").is_dir()
    if found == "checkpoint" or is_run_folder:
        export = path / "export"
        remedy = "Write one"
        if stored_format(export) == "export":
            remedy = f"Load its export, {export}, or write a new one"
        raise CheckpointError(f"{path} holds a run's training state, not an export. {remedy}: tfrl export RUN FOLDER")
