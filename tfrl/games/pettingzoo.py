"""PettingZoo's environments. PettingZoo itself is imported only to convert a parallel one."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.games.game import Game
from tfrl.spaces.masks import check_mask_width, flat_mask
from tfrl.spaces.observations import MASK_KEY, Observations


def is_pettingzoo(env: Any, kinds: tuple[str, ...] = ("AECEnv", "ParallelEnv")) -> bool:
    """Whether `env` derives from one of PettingZoo's classes with these names."""
    return any(each.__name__ in kinds and each.__module__.startswith("pettingzoo.") for each in type(env).__mro__)


class PettingZooGame:
    """Plays one episode at a time. Seats follow `possible_agents`, and a truncation ends a hand as a result does."""

    max_turns = Game.max_turns

    def __init__(self, env: Any) -> None:
        self.name = str(env)
        if is_pettingzoo(env, ("ParallelEnv",)):
            from pettingzoo.utils.conversions import parallel_to_aec_wrapper

            # Unlike `parallel_to_aec`, it never unwraps, so it shows nothing new until all have moved.
            env = parallel_to_aec_wrapper(env)
        if not hasattr(env, "possible_agents"):
            raise ValueError(f"{env} has no possible_agents, but tfrl needs a fixed set of players.")
        self.env = env
        self._seats = {agent: seat for seat, agent in enumerate(env.possible_agents)}
        if len(self._seats) < 2:
            raise ValueError(f"{env} has one player, but a game needs two or more. Train TRPO or BDQ on it instead.")
        self._actions = self._shared("action", env.action_space)
        if not isinstance(self._actions, spaces.Discrete) or self._actions.start != 0:
            raise ValueError(f"A game's actions must be Discrete and start at 0, but {env} has {self._actions}.")
        self.num_players = len(self._seats)
        self.num_actions = int(self._actions.n)
        self.observations = Observations(self._shared("observation", env.observation_space))

    def deal(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._returns = np.zeros(self.num_players)
        self._retire_players()

    def turn(self) -> tuple[int, tuple[np.ndarray, ...], np.ndarray] | None:
        if not self.env.agents:
            return None
        agent = self.env.agent_selection
        observation = self.env.observe(agent)
        mask = observation[MASK_KEY] if self.observations.holds_mask else self.env.infos[agent].get(MASK_KEY)
        mask = np.ones(self.num_actions, bool) if mask is None else flat_mask(mask, self._actions)
        check_mask_width(mask.shape, [self.num_actions])
        return (
            self._seats[agent],
            self.observations.arrays(self.observations.split(observation), ()),
            np.flatnonzero(mask),
        )

    def play(self, action: int) -> np.ndarray:
        self.env.step(action)
        for agent, reward in self.env.rewards.items():
            self._returns[self._seats[agent]] += reward
        self._retire_players()
        return self._returns

    def close(self) -> None:
        self.env.close()

    def _retire_players(self) -> None:
        """Takes the empty steps by which PettingZoo removes players who are out."""
        env = self.env
        for _ in range(len(self._seats) + 1):
            if not env.agents or not (env.terminations[env.agent_selection] or env.truncations[env.agent_selection]):
                return
            env.step(None)
        raise ValueError(f"{env} keeps players who are out in `agents`. Its step(None) must call _was_dead_step.")

    def _shared(self, name: str, space_of: Any) -> Any:
        first, *others = self._seats
        for other in others:
            if space_of(other) != space_of(first):
                raise ValueError(
                    f"All players must share one {name} space, but {first} has {space_of(first)} and {other} has "
                    f"{space_of(other)}. Pad them to one size."
                )
        return space_of(first)
