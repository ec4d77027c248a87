"""The two ways in which a team's environment is written, behind one protocol. Nothing here needs TensorFlow."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.mask_sources import MASK_KEYS, MaskReader
from tfrl.core.spaces.nests import Nest
from tfrl.core.spaces.observations import MASK_KEY
from tfrl.core.spaces.teams import mask_sizes
from tfrl.envs.adapters.diagnosis import require_reset_result, require_step_result


class View(NamedTuple):
    """What one member is shown."""

    observation: Nest
    info: Mapping[str, Any]


class Outcome(NamedTuple):
    """What a step led to.

    Attributes:
        views: By member, for those that act next, or that would if the episode were not cut short.
        rewards: The members', in their order, and not yet checked.
        info: The team's, without masks.
    """

    views: dict[int, View]
    rewards: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Members(Protocol):
    """An environment whose members are numbered from 0."""

    env: Any
    observation_spaces: list[Space]
    action_spaces: list[Space]

    def reset(self, seed: int | None) -> dict[int, View]:
        """Begins an episode, and gives the views of the members that act first."""

    def step(self, actions: dict[int, Nest]) -> Outcome:
        """Takes an action for each member that had a view."""


def is_pettingzoo(env: object, kinds: tuple[str, ...] = ("AECEnv", "ParallelEnv")) -> bool:
    """Whether `env` derives from one of PettingZoo's classes with these names."""
    bases = [base for base in type(env).__mro__ if base.__module__.startswith("pettingzoo.")]
    return any(base.__name__ in kinds for base in bases)


class ParallelMembers:
    """A PettingZoo parallel environment. Its dicts may have keys that are no agent's, such as "common"."""

    def __init__(self, env: Any) -> None:
        if not getattr(env, "possible_agents", None):
            raise ValueError(f"{type(env).__name__} has no possible_agents. List all that may ever act in it there.")
        self.env = env
        self._agents = list(env.possible_agents)
        self._members = {agent: member for member, agent in enumerate(self._agents)}
        self.observation_spaces = [env.observation_space(agent) for agent in self._agents]
        self.action_spaces = [env.action_space(agent) for agent in self._agents]

    def reset(self, seed: int | None) -> dict[int, View]:
        result = self.env.reset(seed=seed)
        require_reset_result(result)
        if not self.env.agents:
            raise ValueError("After reset(), the environment has no agents. Set its agents to those that act first.")
        return self._views(self.env.agents, *result)

    def step(self, actions: dict[int, Nest]) -> Outcome:
        named = {self._agents[member]: action for member, action in actions.items()}
        result = self.env.step(dict(named))
        require_step_result(result)
        observations, rewards, terminations, truncations, infos = result
        rewards = self._by_agent("rewards", rewards, named)
        terminations = self._flags("terminations", terminations, named)
        truncations = self._flags("truncations", truncations, named)
        alive = [agent for agent in self.env.agents if not (terminations.get(agent) or truncations.get(agent))]
        shown = alive
        if not alive:
            shown = [agent for agent in named if truncations.get(agent) and not terminations.get(agent)]
        return Outcome(
            views=self._views(shown, observations, infos),
            rewards=[rewards.get(agent, 0.0) for agent in self._agents],
            terminated=not shown,
            truncated=bool(shown) and not alive,
            info=self._summed(infos),
        )

    def _by_agent(self, name: str, given: Any, acting: Collection[Any]) -> Mapping[Any, Any]:
        """`given`, unless it has other keys in place of those of agents, which would pass for nothing."""
        if not isinstance(given, Mapping):
            raise TypeError(f"step() must give its {name} as a dict by agent, not {given!r}.")
        strangers = [key for key in given if key not in self._members]
        lacking = [agent for agent in acting if agent not in given]
        if strangers and lacking:
            raise ValueError(
                f"The {name} have the key {strangers[0]!r}, which is no agent's, and nothing for {lacking[0]!r}. Give "
                "each agent's under its name in possible_agents."
            )
        return given

    def _flags(self, name: str, given: Any, acting: Collection[Any]) -> Mapping[Any, Any]:
        if isinstance(given, Mapping) and "__all__" in given:  # As RLlib has it.
            given = dict.fromkeys(acting, given["__all__"]) | dict(given)
        return self._by_agent(name, given, acting)

    def _views(self, agents: list[Any], observations: Mapping[Any, Nest], infos: Mapping[Any, Any]) -> dict[int, View]:
        views = {}
        for agent in agents:
            if agent not in self._members:
                raise ValueError(f"{agent!r} is among the environment's agents, but not its possible_agents. Add it.")
            if agent not in observations:
                raise ValueError(
                    f"{agent!r} has not terminated, but has no observation. Give one, also when truncated."
                )
            views[self._members[agent]] = View(observations[agent], infos.get(agent, {}))
        return views

    def _summed(self, infos: Mapping[Any, Any]) -> dict[str, Any]:
        """Each number in the members' infos, summed over those that give it. One beside their infos stays as it is."""
        totals: dict[str, Any] = {}
        for agent in self._agents:
            for key, value in infos.get(agent, {}).items():
                if _is_number(value):
                    totals[key] = totals.get(key, 0.0) + np.asarray(value).item()
        beside = {key: value for key, value in infos.items() if key not in self._members}
        return _without_masks(totals | beside)


class TupleMembers:
    """A Gymnasium environment with Tuples of the members' spaces. All members stay until the episode ends."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_spaces = list(env.observation_space)
        self.action_spaces = list(env.action_space)
        self._masks = MaskReader.of(env)
        self._mask_ends = np.cumsum([sum(mask_sizes(space)) for space in self.action_spaces])

    @staticmethod
    def fits(env: object) -> bool:
        """Whether `env` has such spaces. Only its rewards tell whether it is a team."""
        if not isinstance(env, gymnasium.Env) or isinstance(env, gymnasium.vector.VectorEnv):
            return False
        observed = getattr(env, "observation_space", None)
        actions = getattr(env, "action_space", None)
        are_tuples = isinstance(observed, spaces.Tuple) and isinstance(actions, spaces.Tuple)
        return are_tuples and len(observed) == len(actions) > 1  # type: ignore[arg-type]

    def reset(self, seed: int | None) -> dict[int, View]:
        result = self.env.reset(seed=seed)
        require_reset_result(result)
        observations, info = result
        return self._views(observations, info, final=False)

    def step(self, actions: dict[int, Nest]) -> Outcome:
        result = self.env.step(tuple(actions[member] for member in range(len(self.action_spaces))))
        require_step_result(result)
        observations, rewards, terminations, truncations, info = result
        terminated = bool(np.all(terminations))
        truncated = bool(np.all(np.logical_or(terminations, truncations))) and not terminated
        views = self._views(observations, info, final=terminated or truncated)
        return Outcome(views, rewards, terminated, truncated, _without_masks(info))

    def _views(self, observations: Nest, info: Mapping[str, Any], *, final: bool) -> dict[int, View]:
        count = len(self.observation_spaces)
        if len(observations) != count:
            raise ValueError(f"The observation has {len(observations)} entries, but its Tuple space has {count}.")
        infos: list[dict[str, Any]] = [{}] * count
        mask = self._masks.read(observations, info, final=final)
        if mask is not None:
            infos = [{MASK_KEY: part} if part.size else {} for part in np.split(mask, self._mask_ends[:-1])]
        return dict(enumerate(map(View, observations, infos)))


def _is_number(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.size == 1 and value.dtype.kind in "biuf"
    return isinstance(value, numbers.Real | np.bool_)


def _without_masks(info: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in info.items() if key not in MASK_KEYS}
