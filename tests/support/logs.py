"""Logs as users make them."""

import numpy as np

import tfrl


def memory_of(**columns):
    columns = {name: np.asarray(each) for name, each in columns.items() if each is not None}
    memory = tfrl.Memory(len(columns["observation"]), {name: each[0] for name, each in columns.items()})
    memory.add(columns)
    return memory


def stepped(step, starts, actions, **changes):
    """Episodes of `step(states, actions) -> (states, rewards)` from `starts`, under `actions` [time, episode, m]."""
    states, rewards = [starts], []
    for action in actions:
        state, reward = step(states[-1], action)
        states.append(state)
        rewards.append(reward)

    def rows(values):
        return np.concatenate(np.swapaxes(values, 0, 1))

    last = rows(np.tile(np.arange(len(actions))[:, None] == len(actions) - 1, len(starts)))
    columns = {"observation": rows(states[:-1]), "action": rows(actions), "reward": rows(rewards)}
    columns |= {"next_observation": rows(states[1:]), "terminated": np.zeros_like(last), "truncated": last}
    return memory_of(**columns | changes)
