"""Times Tianshou's branching DQN, with its own trainer, for speed.py.

The arguments are a Gymnasium id, the steps to time, and the settings as JSON under tfrl's names. Prints JSON.
"""

import json
import sys
import time

import gymnasium
import torch
from tianshou.algorithm import BDQN
from tianshou.algorithm.modelfree.bdqn import BDQNPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import ContinuousToDiscrete, DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import BranchingNet
from tianshou.utils.torch_utils import policy_within_training_step


def main(task, steps, settings):
    def make_env():
        return ContinuousToDiscrete(gymnasium.make(task), settings["bins"])

    torch.set_num_threads(1)
    torch.manual_seed(0)
    env = make_env()
    num_envs = settings["num_envs"]
    envs = DummyVectorEnv([make_env] * num_envs)
    envs.seed(0)
    network = BranchingNet(
        state_shape=env.observation_space.shape,
        num_branches=env.action_space.shape[0],
        action_per_branch=settings["bins"],
        common_hidden_sizes=settings["trunk_sizes"],
        value_hidden_sizes=settings["head_sizes"],
        action_hidden_sizes=settings["head_sizes"],
    )
    epsilon = settings["exploration"]["end"]
    algorithm = BDQN(
        policy=BDQNPolicy(model=network, action_space=env.action_space, eps_training=epsilon, eps_inference=0.0),
        optim=AdamOptimizerFactory(lr=settings["learning_rate"]),
        gamma=settings["discount"],
        target_update_freq=settings["target_period"],
    )
    buffer = VectorReplayBuffer(settings["memory_capacity"], num_envs)
    collector = Collector(algorithm, envs, buffer, exploration_noise=True)
    with policy_within_training_step(algorithm.policy):
        collector.reset()
        collector.collect(n_step=settings["learning_starts"])

    def train(count):
        parameters = OffPolicyTrainerParams(
            training_collector=collector,
            max_epochs=1,
            epoch_num_steps=count,
            batch_size=settings["batch_size"],
            collection_step_num_env_steps=num_envs * settings["rollout_length"],
            update_step_num_gradient_steps_per_sample=settings["updates_per_step"],
            verbose=False,
            show_progress=False,
        )
        algorithm.create_trainer(parameters).run(reset_collectors=False)

    train(1)
    before = len(buffer)
    wall = time.perf_counter()
    cpu = time.process_time()
    train(steps)
    done = len(buffer) - before
    print(json.dumps({"wall": done / (time.perf_counter() - wall), "cpu": done / (time.process_time() - cpu)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3]))
