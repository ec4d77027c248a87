"""OpenSpiel's PyTorch NFSP, with the settings of its own example. The last line printed is JSON.

It needs open_spiel, torch and dm-tree. The arguments are the game and the number of hands to time.
"""

import collections
import json
import sys
import time

import torch
from open_spiel.python import rl_environment
from open_spiel.python.pytorch import nfsp

SETTINGS = {
    "hidden_layers_sizes": [128],
    "reservoir_buffer_capacity": 2_000_000,
    "replay_buffer_capacity": 200_000,
    "anticipatory_param": 0.1,
    "batch_size": 128,
    "learn_every": 64,
    "min_buffer_size_to_learn": 1000,
    "rl_learning_rate": 0.01,
    "sl_learning_rate": 0.01,
    "optimizer_str": "sgd",
    "loss_str": "mse",
    "discount_factor": 1.0,
    "epsilon_start": 0.06,
    "epsilon_end": 0.001,
    "epsilon_decay_duration": 20_000_000,
    "update_target_network_every": 19_200,
}


def play_hand(env, agents):
    step = env.reset()
    while not step.last():
        step = env.step([agents[step.observations["current_player"]].step(step).action])
    for agent in agents:
        agent.step(step)


def main(game, hands):
    torch.set_num_threads(1)
    env = rl_environment.Environment(game)
    env.seed(0)
    size = env.observation_spec()["info_state"][0]
    actions = env.action_spec()["num_actions"]
    agents = [nfsp.NFSP(seat, size, actions, seed=42, **SETTINGS) for seat in range(env.num_players)]
    updates = collections.Counter()
    for seat, agent in enumerate(agents):
        for key, optimizer in [(("q", seat), agent._rl_agent._optimizer), (("average", seat), agent._optimizer)]:
            optimizer.register_step_post_hook(lambda *_, key=key: updates.update([key]))
    while len(updates) < 2 * len(agents):  # Until every network is learning.
        play_hand(env, agents)

    updates.clear()
    wall = time.perf_counter()
    cpu = time.process_time()
    for _ in range(hands):
        play_hand(env, agents)
    rates = {"wall": hands / (time.perf_counter() - wall), "cpu": hands / (time.process_time() - cpu)}
    # For each hand and seat, as tfrl's settings count them.
    paces = {name: (updates[name, 0] + updates[name, 1]) / 2 / hands for name in ("q", "average")}
    print(json.dumps(rates | {"updates_per_step": paces["q"], "average_updates_per_step": paces["average"]}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
