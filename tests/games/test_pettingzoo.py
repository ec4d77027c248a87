"""PettingZoo's environments in all the forms that its API allows."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
from support.games import RELAY_REWARDS, ZooRelay

import tfrl
from tfrl.games.matches import match_returns
from tfrl.games.opponents.players import player_of


class Bids(pettingzoo.ParallelEnv):
    """For three rounds, each is paid its bid, which must not be the round's number. "c" is out after the first.

    It has no `metadata`.
    """

    possible_agents = ("a", "b", "c")
    extra = ()
    mask_key = "action_mask"
    rounds = 3

    def observation_space(self, agent):
        return gymnasium.spaces.Box(0, 3, (1,))

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.time = 0
        return self.shown([*self.agents, *self.extra])

    def step(self, actions):
        assert list(actions) == self.agents and self.time not in actions.values()
        self.time += 1
        keys = [*self.agents, *self.extra]
        rewards = {key: actions.get(key, 100) for key in keys}
        terminations = {key: key == "c" for key in keys}
        truncations = dict.fromkeys(keys, self.time == self.rounds)
        self.agents = [] if self.time == self.rounds else ["a", "b"]
        observations, infos = self.shown(keys)
        return observations, rewards, terminations, truncations, infos

    def shown(self, keys):
        infos = {key: {self.mask_key: np.arange(3) != self.time} for key in keys}
        return dict.fromkeys(keys, np.float32([self.time])), infos


def returns(task):
    player = player_of(lambda observation, action_mask: np.flatnonzero(action_mask)[0])
    return match_returns(player, task, 1, 0, player)[0][0].tolist()


def changed(kind, **changes):
    return type("Changed", (kind,), changes)


@pytest.mark.parametrize("changes", [{}, {"extra": ["common"]}, {"mask_key": "legal_action_mask"}], ids=str)
def test_a_parallel_environment_keeps_its_masks_and_pays_each_reward_once(changes):
    assert returns(changed(Bids, **changes)) == [1, 1, 1]


def test_it_trains_with_an_extra_key(eager):
    config = tfrl.NFSPConfig(num_envs=2, hidden_sizes=(4,), memory_capacity=1000, reservoir_capacity=1000)
    rows = []
    agent = tfrl.NFSP(changed(Bids, extra=["common"]), config)
    agent.learn(2, progress=False, callbacks=[lambda agent, metrics: rows.append(metrics)])
    assert rows[0]["episode_length"] == 7


def test_an_environment_in_turns_may_have_extra_keys_too():
    def step(self, action):
        ZooRelay.step(self, action)
        self.rewards["common"] = 5
        self.infos["common"] = {}

    assert returns(changed(ZooRelay, step=step)) == RELAY_REWARDS.sum(axis=0).tolist()


def test_a_long_hand_is_played_to_its_end_and_an_endless_one_is_refused(monkeypatch):
    def shown(self, keys):
        return dict.fromkeys(keys, np.float32([0])), {}

    def step(self, actions):
        return Bids.step(self, dict.fromkeys(actions, -1))

    long = changed(Bids, rounds=5_010, shown=shown, step=step)
    assert returns(long) == [-5_010, -5_010, -1]
    monkeypatch.setattr("tfrl.games.pettingzoo.MAX_DECISIONS", 20)
    with pytest.raises(ValueError, match="not ended after 20 decisions"):
        returns(long)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reset": lambda self, seed: Bids.reset(self)[0]}, r"must return \(observations, infos\)"),
        ({"step": lambda self, actions: Bids.step(self, actions)[:4]}, "terminations, truncations"),
        ({"shown": lambda self, keys: ({}, {})}, "no observation for 'a'"),
        ({"possible_agents": range(65)}, "number of players"),
        ({"action_space": lambda self, agent: gymnasium.spaces.Discrete(10**12)}, "number of actions"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        returns(changed(Bids, **changes))


def test_observations_that_float32_would_merge_are_refused():
    def shown(self, keys):
        return dict.fromkeys(keys, np.float64([1.7e9 + self.time])), Bids.shown(self, keys)[1]

    with pytest.raises(ValueError, match=r"observation.*float32"):
        match_returns(player_of(None), changed(Bids, shown=shown), 128 * 10, 0, player_of(None))


def test_so_are_such_rewards_in_training(eager):
    def step(self, actions):
        observations, rewards, *others = Bids.step(self, actions)
        return observations, {key: 1e9 + bid for key, bid in rewards.items()}, *others

    config = tfrl.NFSPConfig(num_envs=128, hidden_sizes=(4,), memory_capacity=1000, reservoir_capacity=1000)
    with pytest.raises(ValueError, match=r"reward.*float32"):
        tfrl.NFSP(changed(Bids, step=step), config).learn(512, progress=False)
