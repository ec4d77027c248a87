"""A Gymnasium environment's `compute_reward` and `compute_terminated`, for batches of goals. They run in NumPy."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from tfrl.core.spaces.goals import ACHIEVED, DESIRED, has_goals
from tfrl.core.spaces.nests import Nest, map_parts, nested, parts_of, values_of
from tfrl.envs.adapters.groups import scalars
from tfrl.envs.adapters.snapshots import wrappers_of
from tfrl.envs.adapters.vector import legal_action

Leaves = Sequence[np.ndarray]
Info = dict[str, Any]

_TRIAL_GOALS = 13


@dataclasses.dataclass
class GoalMethod:
    """One of the two methods.

    Attributes:
        name: The method's.
        function: The bound method.
        space: That of a goal.
        wrappers: Those around the method's owner, innermost first.
        takes_batches: Whether it is known to give the same for a batch as for each of its rows.
    """

    name: str
    function: Callable[[Nest, Nest, Info], Any]
    space: gymnasium.Space
    wrappers: list[gymnasium.Wrapper]
    takes_batches: bool = False

    def __call__(self, achieved: Leaves, desired: Leaves, infos: Sequence[Info]) -> np.ndarray:
        """A number for each row. The goals' leaves are in the order of their space, and in its dtypes."""
        paths = [path for path, _ in parts_of(self.space)]

        def goal(leaves: Sequence[Any]) -> Nest:
            if paths == [()]:
                return leaves[0]
            return nested(self.space, dict(zip(paths, leaves, strict=True)))

        if self.takes_batches:
            results = self.function(goal(achieved), goal(desired), {})
        else:
            achieved_rows = map(goal, zip(*achieved, strict=True))
            desired_rows = map(goal, zip(*desired, strict=True))
            results = list(map(self.function, achieved_rows, desired_rows, infos))
        return scalars(f"{self.name}()", results, np.float64, len(infos))

    def through_wrappers(self, rewards: np.ndarray) -> np.ndarray:
        """Rewards as they come out of the wrappers."""
        for wrapper in self.wrappers:
            if isinstance(wrapper, gymnasium.RewardWrapper):
                distinct, places = np.unique(rewards, return_inverse=True)
                changed = [wrapper.reward(reward) for reward in distinct.tolist()]
                rewards = scalars("reward", changed, np.float64, len(changed))[places]
        return rewards


class GoalMethods:
    """Finds the methods of an environment and tries them, for which it resets it. It raises if they cannot serve.

    Attributes:
        reward: `compute_reward`.
        terminated: `compute_terminated`, or None.
        info_keys: The entries of `info` that they read, as far as those are single numbers.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        reward = find_method(env, "compute_reward")
        if reward is None:
            raise ValueError("The task has no compute_reward(achieved_goal, desired_goal, info). Define it.")
        self.reward = reward
        self.terminated = find_method(env, "compute_terminated")
        self.info_keys: tuple[str, ...] = ()
        self._example_info: Info = {}

        observation, info = env.reset(seed=0)
        self._achieved, self._desired = _trial_goals(reward.space)
        if self.terminated and not self._is_implemented(self.terminated):
            self.terminated = None
        methods = [method for method in (self.reward, self.terminated) if method]
        for method in methods:
            _require_unchanged_goals(method)

        with _explaining("compute_reward or compute_terminated"):
            if any(map(self._reads_info, methods)):
                *_, info = env.step(legal_action(env, observation, info))
                self._study_info(methods, dict(info))
            else:
                for method in methods:
                    method.takes_batches = self._takes_batches(method)
            rewards = self._try(reward, self._example_info)
        for_misses, for_hits = np.split(rewards, 2)
        if np.array_equal(for_misses, for_hits):
            raise ValueError("compute_reward gives the same for a goal that is reached as for others. Compare the two.")
        _require_steady_rewards(reward, rewards)

    def infos(self, values: np.ndarray) -> list[Info]:
        """An info for each row of values, [row, key]. A real step's info stands in for all that was not stored."""
        if not self.info_keys:
            return [self._example_info] * len(values)
        infos = []
        for row in values.tolist():
            info = dict(self._example_info)
            for key, value in zip(self.info_keys, row, strict=True):
                if not np.isnan(value):
                    info[key] = _like(info.get(key), value)
            infos.append(info)
        return infos

    def _try(self, method: GoalMethod, info: Info) -> np.ndarray:
        """Its results for the trial goals, which may lie where it has none."""
        with np.errstate(all="ignore"):
            return method(self._achieved, self._desired, [info] * 2 * _TRIAL_GOALS)

    def _is_implemented(self, method: GoalMethod) -> bool:
        """Gymnasium-Robotics' base class has the method, and leaves it to subclasses."""
        try:
            self._try(method, {})
        except Exception as error:
            return not isinstance(error, NotImplementedError)
        return True

    def _reads_info(self, method: GoalMethod) -> bool:
        watched = _WatchedInfo({})
        try:
            self._try(method, watched)
        except Exception:
            if not watched.read_keys:
                raise
        return bool(watched.read_keys)

    def _study_info(self, methods: list[GoalMethod], example: Info) -> None:
        watched = _WatchedInfo(example)
        for method in methods:
            self._try(method, watched)
        self._example_info = example
        # A key that this step lacks may come with others, such as a crash.
        self.info_keys = tuple(key for key in watched.read_keys if _is_number(example.get(key, 0)))

    def _takes_batches(self, method: GoalMethod) -> bool:
        one_by_one = self._try(method, {})
        try:
            at_once = self._try(dataclasses.replace(method, takes_batches=True), {})
        except Exception:
            return False
        return np.allclose(at_once, one_by_one, rtol=1e-5, atol=0, equal_nan=True)


class _WatchedInfo(dict[str, Any]):
    """An info that notes which keys are looked up."""

    def __init__(self, entries: Info) -> None:
        super().__init__(entries)
        self.read_keys: dict[str, None] = {}  # A set in a fixed order.

    def __getitem__(self, key: str) -> Any:
        self.read_keys[key] = None
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.read_keys[key] = None
        return super().__contains__(key)

    def __bool__(self) -> bool:
        return True  # So that `if info and ...` goes on to look.

    def get(self, key: str, default: Any = None) -> Any:
        self.read_keys[key] = None
        return super().get(key, default)


def find_method(env: gymnasium.Env, name: str) -> GoalMethod | None:
    """That of the outermost layer which has one."""
    wrappers = wrappers_of(env)
    for depth, layer in enumerate([*wrappers, env.unwrapped]):
        if callable(function := getattr(layer, name, None)):
            space: Any = env.observation_space
            return GoalMethod(name, function, space[DESIRED], wrappers[:depth][::-1])
    return None


@contextlib.contextmanager
def _explaining(source: str) -> Iterator[None]:
    """Turns whatever a user's code raises in a trial into the reason why it cannot serve."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"In a trial, {source} raised {error!r}. It must take any goals of the space.") from error


def _trial_goals(space: gymnasium.Space) -> tuple[Leaves, Leaves]:
    """Achieved and desired goals. In the first half they are unrelated, and in the second they are equal."""
    space = copy.deepcopy(space)
    space.seed(0)

    def far_out(part: gymnasium.Space, value: Any) -> Any:
        # Samples of an unbounded Box lie near zero, and could all be within the task's tolerance.
        if isinstance(part, spaces.Box) and not part.is_bounded():
            return np.clip(1000.0 * value, part.low, part.high).astype(part.dtype)
        return value

    def stacked(goals: list[Nest]) -> Leaves:
        rows = [values_of(space, goal) for goal in goals]
        return [np.array(column) for column in zip(*rows, strict=True)]

    reached = [space.sample() for _ in range(_TRIAL_GOALS)]
    wanted = [space.sample() for _ in range(_TRIAL_GOALS)]
    wanted[0] = map_parts(far_out, space, wanted[0])
    return stacked(reached + reached), stacked(wanted + reached)


def _require_unchanged_goals(method: GoalMethod) -> None:
    """The method is given the goals that the agent sees, so they must be those that its owner gave."""
    for wrapper in method.wrappers:
        with _explaining(type(wrapper).__name__):
            changes_goals = _changes_goals(wrapper)
        if changes_goals:
            raise ValueError(
                f"{type(wrapper).__name__} changes the goals that {method.name} compares. Leave them as they are, or "
                f"give the wrapper a {method.name} of its own."
            )


def _changes_goals(wrapper: gymnasium.Wrapper) -> bool:
    inner: Any = copy.deepcopy(wrapper.env.observation_space)
    outer: Any = wrapper.observation_space
    if not (has_goals(inner) and has_goals(outer)):
        return has_goals(inner)
    if inner[DESIRED].shape != outer[DESIRED].shape:
        return True
    if not isinstance(wrapper, gymnasium.ObservationWrapper):
        return False

    def numbers(observation: Nest) -> list[np.ndarray]:
        parts = [part for key in (ACHIEVED, DESIRED) for part in values_of(inner[key], observation[key])]
        return [np.array(part, np.float32) for part in parts]

    inner.seed(0)
    sample = inner.sample()
    before = numbers(sample)
    return not data_equivalence(before, numbers(wrapper.observation(sample)))


def _require_steady_rewards(method: GoalMethod, rewards: np.ndarray) -> None:
    remedy = "Remove it: tfrl standardises rewards by itself."
    if any(isinstance(wrapper, gymnasium.wrappers.NormalizeReward) for wrapper in method.wrappers):
        raise ValueError(f"NormalizeReward pays something else than compute_reward says. {remedy}")
    finite = rewards[np.isfinite(rewards)]
    with _explaining("a RewardWrapper"):
        is_steady = np.array_equal(method.through_wrappers(finite), method.through_wrappers(finite))
    if not is_steady:
        raise ValueError(f"A RewardWrapper changes the same reward differently each time. {remedy}")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.bool_ | np.integer | np.floating)


def _like(example: object, value: float) -> float:
    """A stored number as a bool or an integer, if the task gives it so."""
    if isinstance(example, bool | np.bool_):
        return bool(value)
    if isinstance(example, int | np.integer) and value.is_integer():
        return int(value)
    return value
