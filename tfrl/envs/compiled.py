"""The protocol for environments written in TensorFlow."""

import abc
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
from tensorflow import Tensor

from tfrl.core.errors import NonFiniteError


class Step(NamedTuple):
    """What one step of a batch of environments gives."""

    state: Any
    reward: Tensor  # [batch]
    terminated: Tensor  # [batch], bool. A time limit is no termination: set `max_episode_steps` for that.


class CompiledEnv(abc.ABC):
    """An environment made of pure, batched TensorFlow functions, so that it compiles together with the agent.

    The state is a tensor or a nest of tensors, each with a leading batch axis. Draw random numbers only with
    `tf.random.stateless_*` and the seed that is passed in. tfrl counts steps and starts new episodes.
    `tfrl.envs.check` tests an implementation.

    Attributes:
        observation_space: The Gymnasium space of one observation.
        action_space: The Gymnasium space of one action.
        max_episode_steps: The time limit, if there is one.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None

    @abc.abstractmethod
    def reset(self, count: int, seed: Tensor) -> Any:
        """The first states of `count` episodes."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """A batch of observations, nested as the observation space is."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any, seed: Tensor) -> Step:
        """One step. `action` is valid, nested as its space is, and each part is [batch, *shape], float32 or int32."""

    def action_mask(self, state: Any) -> Tensor | None:
        """Which actions are legal, as bool [batch, sum of branch sizes]. None means that all always are."""
        return None

    def info(self, state: Any) -> dict[str, Tensor]:
        """Measures for `info_keys` and `cost_limits`, each [batch], of the state that a step has led to."""
        return {}

    def step_info(self, before: Any, action: Any, after: Any) -> dict[str, Tensor]:
        """The measures of a step, by default `info(after)`. Define it for those that the action or `before` enter."""
        return self.info(after)


@contextlib.contextmanager
def advising(env: Any) -> Iterator[None]:
    """Adds the environment's own `blow_up_advice`, if it has any, to an error about values that are not finite."""
    try:
        yield
    except NonFiniteError as error:
        if advice := getattr(env, "blow_up_advice", None):
            error.args = (f"{error} {advice}",)
        raise
