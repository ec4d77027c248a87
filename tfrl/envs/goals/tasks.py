"""The judge of each kind of environment."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, Literal

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorObservationWrapper, VectorRewardWrapper
from gymnasium.wrappers.vector import NormalizeReward
from tensorflow import Tensor

from tfrl.core.errors import NonFiniteError
from tfrl.core.graph.bridge import Bridge
from tfrl.core.spaces.goals import ACHIEVED, DESIRED, goal_layout, has_goals
from tfrl.core.spaces.nests import Nest, nested, parts_of
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.sets import with_set_limits
from tfrl.envs.adapters.snapshots import wrappers_of
from tfrl.envs.compiled import CompiledEnv
from tfrl.envs.goals.judge import Cases, Goal, Judge, Scores
from tfrl.envs.goals.methods import GoalMethods, Leaves, find_method

#: Whether an agent needs a task to judge steps by other goals.
GoalUse = Literal["never", "if_possible", "always"]


class PythonJudge(Judge):
    """Calls the methods of one Gymnasium environment in this process. It closes the environment if it is `owned`."""

    def __init__(self, env: gymnasium.Env, *, owned: bool) -> None:
        self._env = env
        self._owned = owned
        self._observations = _observations_of(env)
        layout = goal_layout(self._observations)
        self._methods = GoalMethods(env)
        self.layout = layout._replace(info_keys=self._methods.info_keys)
        self.tells_endings = self._methods.terminated is not None
        self._has_warned = False

    def score(self, cases: Cases, bridge: Bridge) -> Scores:
        def flat_score(*arrays: np.ndarray) -> Scores:
            return self._score_arrays(tf.nest.pack_sequence_as(cases, list(arrays)))

        shape = cases.is_asked.shape
        specs = Scores(tf.TensorSpec(shape), tf.TensorSpec(shape, tf.bool))
        return bridge.call(flat_score, tf.nest.flatten(cases), specs)

    def report(self, has_unexplained_rewards: Tensor, bridge: Bridge) -> None:
        bridge.call(self._warn_once, [has_unexplained_rewards], tf.TensorSpec([], tf.bool))

    def close(self) -> None:
        if self._owned:
            self._env.close()

    def _score_arrays(self, cases: Cases) -> Scores:
        methods = self._methods
        is_asked = cases.is_asked
        reward = np.zeros(len(is_asked), np.float32)
        terminated = np.zeros(len(is_asked), bool)
        if not is_asked.any():
            return Scores(reward, terminated)

        infos = methods.infos(cases.info[is_asked])

        def arguments() -> tuple[Leaves, Leaves, list[dict[str, Any]]]:
            # Made anew for each method, which may write to them.
            return self._native(cases.achieved, is_asked), self._native(cases.desired, is_asked), infos

        try:
            reward[is_asked] = methods.reward.through_wrappers(methods.reward(*arguments()))
            if methods.terminated:
                terminated[is_asked] = methods.terminated(*arguments())
        except Exception as error:
            error.add_note("Raised while a stored step was judged by another goal. hindsight=0 turns that off.")
            raise
        if not np.isfinite(reward).all():
            raise NonFiniteError(
                "compute_reward gave NaN or infinity for a goal that an episode reached. It must be finite for all of "
                "those, also where the two goals are equal. Mend it, or set hindsight=0."
            )
        return Scores(reward, terminated)

    def _native(self, goal: Goal, rows: np.ndarray) -> Leaves:
        """Some rows of a goal, with the order and the dtypes of its space."""
        leaves = self.layout.desired(self._observations.leaves)
        by_path = {leaf.path[1:]: values for leaf, values in zip(leaves, goal, strict=True)}
        return [by_path[path][rows].astype(part.dtype) for path, part in parts_of(self._methods.reward.space)]

    def _warn_once(self, has_unexplained_rewards: np.ndarray) -> bool:
        """Returns whether it has warned by now."""
        if has_unexplained_rewards and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "Some steps were paid something else than compute_reward says. Hindsight adds that difference to the "
                "reward for any other goal, which is right for a cost such as effort. If it depends on the goal, as a "
                "bonus or a rescaling does, put it in compute_reward or in a gymnasium.RewardWrapper.",
                stacklevel=2,
            )
        return self._has_warned


class CompiledJudge(Judge):
    """Calls the methods of a compiled environment, on batches of tensors and with an empty info."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._observations = _observations_of(env)
        self.layout = goal_layout(self._observations)
        self.tells_endings = hasattr(env, "compute_terminated")

    def score(self, cases: Cases, bridge: Bridge) -> Scores:
        achieved = self._nested(cases.achieved)
        desired = self._nested(cases.desired)

        def result(name: str, dtype: tf.DType) -> Tensor:
            values = tf.convert_to_tensor(getattr(self._env, name)(achieved, desired, {}))
            if not values.shape.is_compatible_with(cases.is_asked.shape):
                raise ValueError(f"{name} must give one value for each goal of a batch, not the shape {values.shape}.")
            return tf.where(cases.is_asked, tf.cast(values, dtype), tf.zeros([], dtype))

        reward = result("compute_reward", tf.float32)
        if self.tells_endings:
            return Scores(reward, result("compute_terminated", tf.bool))
        return Scores(reward, tf.zeros_like(cases.is_asked))

    def report(self, has_unexplained_rewards: Tensor, bridge: Bridge) -> None:
        """Compiled code cannot warn."""

    def close(self) -> None:
        pass

    def _nested(self, goal: Goal) -> Nest:
        paths = [leaf.path[1:] for leaf in self.layout.desired(self._observations.leaves)]
        return nested(self._observations.space[DESIRED], dict(zip(paths, goal, strict=True)))  # type: ignore[index]


def open_judge(env: Any, make_spare: Callable[[], Any] | None, use: GoalUse) -> Judge | None:
    """The judge of a task, or None if the agent does without.

    Args:
        env: One environment of the task, or the vector environment.
        make_spare: Makes another, if `env` will not stay open in this process.
        use: With "always", a task that cannot judge is an error. Otherwise one that seems meant to gets a warning.
    """
    if use == "never":
        return None
    space = getattr(env, "single_observation_space", None) or getattr(env, "observation_space", None)
    try:
        judge = _judge_of(env, make_spare) if has_goals(space) else None
    except ValueError as error:
        if use == "always":
            raise ValueError(f"Hindsight cannot work on this task. {error} Or set hindsight=0.") from error
        warnings.warn(f"Training goes without hindsight. {error} hindsight=0 silences this.", stacklevel=2)
        return None
    if judge is None and use == "always":
        raise ValueError(
            f"hindsight needs a Dict observation with {ACHIEVED!r} and {DESIRED!r}, and a method "
            f"compute_reward({ACHIEVED}, {DESIRED}, info). Give the task those, or leave hindsight out."
        )
    return judge


def _judge_of(env: Any, make_spare: Callable[[], Any] | None) -> Judge | None:
    """None if a task with both goals in its observation has no `compute_reward`."""
    if isinstance(env, CompiledEnv):
        return CompiledJudge(env) if hasattr(env, "compute_reward") else None
    if isinstance(env, VectorEnv):
        _require_plain_vector(env)
        core = env.unwrapped
        if isinstance(core, SyncVectorEnv):
            return _judge_of(core.envs[0], None)
        if not isinstance(core, AsyncVectorEnv):
            raise ValueError(f"{type(core).__name__} has no single environment to ask. Pass a function that makes one.")
        make_spare = core.env_fns[0]

    with contextlib.ExitStack() as unless_kept:
        if make_spare:
            env = make_spare()
            unless_kept.callback(env.close)
        if not find_method(env, "compute_reward"):
            return None
        judge = PythonJudge(env, owned=make_spare is not None)
        unless_kept.pop_all()
    return judge


def _require_plain_vector(env: VectorEnv) -> None:
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, VectorObservationWrapper | VectorRewardWrapper | NormalizeReward):
            name = type(wrapper).__name__
            raise ValueError(f"{name} may change the goals or the rewards of the batch. Wrap each environment instead.")


def _observations_of(env: Any) -> Observations:
    return Observations(with_set_limits(env.observation_space, env.action_space))
