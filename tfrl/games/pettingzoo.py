"""PettingZoo's environments, read without importing PettingZoo."""

import abc
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.core.spaces.mask_sources import MaskReader
from tfrl.core.spaces.masks import check_mask_width
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.resolution import ResolutionWatch
from tfrl.envs.teams.members import is_pettingzoo

MAX_DECISIONS = 100_000


class PettingZooGame(abc.ABC):
    """Plays one episode at a time. Seats follow `possible_agents`, and a truncation ends a hand as a result does.

    An environment's dicts may have keys that are no agent's, such as "common". Those are not read.

    Args:
        watched: Whether to refuse observations that float32 would merge. One game of a batch is enough.
    """

    max_turns = 2**31 - 1

    def __init__(self, env: Any, watched: bool) -> None:
        self.name = str(env)
        if not hasattr(env, "possible_agents"):
            raise ValueError(f"{env} has no possible_agents, but tfrl needs a fixed set of players.")
        self.env = env
        self._seats = {agent: seat for seat, agent in enumerate(env.possible_agents)}
        if len(self._seats) < 2:
            raise ValueError(f"{env} has one player, but a game needs two or more. Train TRPO or BDQ on it instead.")
        actions = self._shared("action", env.action_space)
        if not isinstance(actions, spaces.Discrete) or actions.start != 0:
            raise ValueError(f"A game's actions must be Discrete and start at 0, but {env} has {actions}.")
        self.num_players = len(self._seats)
        self.num_actions = int(actions.n)
        self.observations = Observations(self._shared("observation", env.observation_space))
        self._masks = MaskReader(self.observations.space, actions)
        self._watch = ResolutionWatch([leaf.name for leaf in self.observations.leaves if watched])

    def deal(self, seed: int) -> None:
        self._returns = np.zeros(self.num_players)
        self._decisions = 0
        self._reset(seed)

    def turn(self) -> tuple[int, tuple[np.ndarray, ...], np.ndarray] | None:
        decision = self._decision()
        if decision is None:
            return None
        agent, observation, info = decision
        if agent not in self._seats:
            raise ValueError(f"{agent!r} is to move in {self.name}, but is not among its possible_agents. Add it.")
        given = self.observations.split(observation)
        leaves = self.observations.arrays(given, ())
        self._watch.add([[each] for each in given])
        mask = self._masks.read(observation, info)
        if mask is None:
            mask = np.ones(self.num_actions, bool)
        check_mask_width(mask.shape, [self.num_actions])
        return self._seats[agent], leaves, np.flatnonzero(mask)

    def play(self, action: int) -> np.ndarray:
        self._decisions += 1
        if self._decisions > MAX_DECISIONS:
            raise ValueError(f"A hand of {self.name} has not ended after {MAX_DECISIONS:,} decisions. Truncate it.")
        self._step(action)
        return self._returns

    def close(self) -> None:
        self.env.close()

    @abc.abstractmethod
    def _reset(self, seed: int) -> None: ...

    @abc.abstractmethod
    def _decision(self) -> tuple[Hashable, Any, Mapping[str, Any]] | None:
        """The agent to move, its observation and its info, or None if the hand is over."""

    @abc.abstractmethod
    def _step(self, action: int) -> None: ...

    def _pay(self, rewards: Mapping[Hashable, float]) -> None:
        for agent, seat in self._seats.items():
            self._returns[seat] += rewards.get(agent, 0.0)

    def _shared(self, name: str, space_of: Callable[[Hashable], spaces.Space]) -> Any:
        first, *others = self._seats
        for other in others:
            if space_of(other) != space_of(first):
                raise ValueError(
                    f"All players must share one {name} space, but {first} has {space_of(first)} and {other} has "
                    f"{space_of(other)}. Pad them to one size. A team is not a game: give it to TRPO or BDQ, "
                    "and score their policy."
                )
        return space_of(first)


class _InTurns(PettingZooGame):
    """An `AECEnv`."""

    def _reset(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._retire_players()

    def _decision(self) -> tuple[Hashable, Any, Mapping[str, Any]] | None:
        if not self.env.agents:
            return None
        agent = self.env.agent_selection
        return agent, self.env.observe(agent), self.env.infos.get(agent, {})

    def _step(self, action: int) -> None:
        self.env.step(action)
        self._pay(self.env.rewards)
        self._retire_players()

    def _retire_players(self) -> None:
        """Takes the empty steps by which PettingZoo removes players who are out."""
        env = self.env
        for _ in range(len(self._seats) + 1):
            if not env.agents:
                return
            agent = env.agent_selection
            is_out = env.terminations[agent] or env.truncations[agent]
            if not is_out:
                return
            env.step(None)
        raise ValueError(f"{env} keeps players who are out in `agents`. Its step(None) must call _was_dead_step.")


class _AtOnce(PettingZooGame):
    """A `ParallelEnv`, which is stepped once all have chosen.

    PettingZoo's own converter needs `metadata`, takes every key of the dicts for an agent, and then loses the masks.
    """

    def _reset(self, seed: int) -> None:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"reset() of {self.name} must return (observations, infos), each a dict by agent.")
        self._out: set[Hashable] = set()
        self._open_round(*result)

    def _decision(self) -> tuple[Hashable, Any, Mapping[str, Any]] | None:
        if not self._movers:
            return None
        agent = self._movers[len(self._chosen)]
        if agent not in self._seen:
            raise ValueError(f"{self.name} gives no observation for {agent!r}, who is still among its agents.")
        return agent, self._seen[agent], self._infos.get(agent, {})

    def _step(self, action: int) -> None:
        self._chosen.append(action)
        if len(self._chosen) < len(self._movers):
            return
        actions = dict(zip(self._movers, self._chosen, strict=True))
        result = self.env.step(actions)
        if len(result) != 5:
            raise TypeError(
                f"step() of {self.name} must return (observations, rewards, terminations, truncations, infos)."
            )
        observations, rewards, terminations, truncations, infos = result
        self._pay(rewards)
        for agent in self._movers:
            if terminations.get(agent) or truncations.get(agent):
                self._out.add(agent)
        self._open_round(observations, infos)

    def _open_round(self, observations: Mapping[Hashable, Any], infos: Mapping[Hashable, Any] | None) -> None:
        self._seen = observations
        self._infos = infos or {}
        self._movers = [agent for agent in self.env.agents if agent not in self._out]
        self._chosen: list[int] = []


def pettingzoo_game(env: Any, *, watched: bool = False) -> PettingZooGame:
    """An environment of either of PettingZoo's kinds as a game."""
    if is_pettingzoo(env, ("ParallelEnv",)):
        return _AtOnce(env, watched)
    return _InTurns(env, watched)
