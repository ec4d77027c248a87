"""A recurrent policy: CartPole shows only its positions, so the agent must remember how they changed."""

import argparse

import gymnasium
from gymnasium import spaces

import tfrl

POSITIONS = [0, 2]


def make_env():
    env = gymnasium.make("CartPole-v1")
    shown = spaces.Box(env.observation_space.low[POSITIONS], env.observation_space.high[POSITIONS])
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[POSITIONS], shown)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100_000)
with tfrl.TRPO(make_env, tfrl.TRPOConfig(recurrent_size=64)) as agent:
    agent.learn(parser.parse_args().steps)

env = make_env()
observation, _ = env.reset(seed=0)
state = agent.policy.initial_state()
steps = 0
ended = False
while not ended:
    action, state = agent.policy.step(observation, state)
    observation, _, terminated, truncated, _ = env.step(action)
    ended = terminated or truncated
    steps += 1
print(f"The pole stayed up for {steps} steps, of 500 at most.")
