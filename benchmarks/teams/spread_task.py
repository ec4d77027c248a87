"""mpe2's simple_spread, and the time to learn it, for tfrl and its peer alike. Nothing here needs TensorFlow."""

import time

import numpy as np
from mpe2.simple_spread_v4 import parallel_env

GOAL = -45
CHECK_STEPS = 50_000
CHECK_EPISODES = 200


def mean_return(act, episodes, seed):
    """Summed over the members. `act(observations, member)` takes that member's observations in all episodes."""
    envs = [parallel_env() for _ in range(episodes)]
    seen = [env.reset(seed=seed + index)[0] for index, env in enumerate(envs)]
    members = envs[0].possible_agents
    total = 0.0
    while envs[0].agents:
        actions = [act(np.stack([each[name] for each in seen]), place) for place, name in enumerate(members)]
        for index, env in enumerate(envs):
            joint = dict(zip(members, (each[index] for each in actions), strict=True))
            seen[index], rewards, *_ = env.step(joint)
            total += sum(rewards.values())
    return total / episodes


def time_to_goal(make_agent, learn, act, steps, budget):
    """Trains until a check passes, or for so many `steps` or CPU seconds. Returns the agent, and how far it came."""
    started = time.process_time()
    agent = make_agent()
    seconds = time.process_time() - started
    best = -np.inf
    for total in range(CHECK_STEPS, steps + 1, CHECK_STEPS):
        started = time.process_time()
        learn(agent, total)
        seconds += time.process_time() - started
        best = max(best, mean_return(lambda *seen: act(agent, *seen), CHECK_EPISODES, seed=0))
        if best >= GOAL or seconds >= budget:
            break
    return agent, {"reached": bool(best >= GOAL), "best": best, "steps": total, "seconds": round(seconds)}
