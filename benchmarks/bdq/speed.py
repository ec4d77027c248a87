"""BDQ's environment steps a second against Tianshou's, at equal settings, on Gymnasium's own environments.

Each task is timed with two schedules, the same on both sides: updating after every step of the environments, as
Tianshou's examples do, and after every 20. The updates for each step are the same in both.
Start-up, compilation and the steps before learning starts are left out on both sides. tfrl's memory is full, with a
million rows; Tianshou's holds at most 20,000.
"""

import itertools
import json
import time

from benchmarks import harness

SHARED = {
    "num_envs": 10,
    "rollout_length": 20,
    "exploration": {"kind": "EpsilonGreedy", "start": 0.1, "end": 0.1},
    "normalize_observations": False,
    "memory_capacity": 20_000,
    # Tianshou follows the paper's rule.
    "bin_smoothing": None,
    "return_steps": 1,
    "learning_rate_half_life": None,
    "averaged_updates": None,
    "shared_error": False,
    "clipped_q": False,
    "double_q": True,
    "recency": 0,
    "residual_trunk": False,
    "max_gradient_norm": None,
    "scale_trunk_gradient": False,
}
SETTINGS = {
    # From Tianshou's own test of its BDQN.
    "Pendulum-v1": SHARED
    | {"bins": 40, "trunk_sizes": [64, 64], "head_sizes": [64], "batch_size": 128, "updates_per_step": 0.1}
    | {"learning_rate": 1e-3, "discount": 0.9, "target_period": 200, "learning_starts": 1280},
    # From the paper.
    "HalfCheetah-v5": SHARED
    | {"bins": 33, "trunk_sizes": [512, 256], "head_sizes": [128], "batch_size": 64, "updates_per_step": 1}
    | {"learning_rate": 1e-4, "discount": 0.99, "target_period": 1000, "learning_starts": 640},
}
# The steps that tfrl and Tianshou take, so that each is timed for some seconds.
STEPS = {"Pendulum-v1": (50_000, 8_000), "HalfCheetah-v5": (1_600, 400)}


def measure(task, settings, rows):
    """tfrl's rates, with its memory filled to `rows` rows by repeating those that it has collected."""
    import tfrl

    config = tfrl.BDQConfig.from_dict(settings | {"memory_capacity": rows})
    with tfrl.BDQ(task, config) as agent:
        agent.learn(config.learning_starts + 1)
        memory = agent._engine.local.values[0].state.experience.memory
        while len(memory) < rows:
            memory.add(memory[:])
        before = agent.steps
        wall = time.perf_counter()
        cpu = time.process_time()
        agent.learn(before + STEPS[task][0])
        done = agent.steps - before
        return {"wall": done / (time.perf_counter() - wall), "cpu": done / (time.process_time() - cpu)}


def compare(task, settings, flags):
    length = settings["rollout_length"]
    our_command = ["benchmarks.bdq.speed", task, "--rows", flags.rows, "--lengths", length, "--measure"]
    their_command = ["benchmarks.bdq.peer_tianshou", task, STEPS[task][1], json.dumps(settings)]
    ours = []
    theirs = []
    for _ in range(flags.repeats):
        ours.append(harness.run(*our_command)[flags.clock])
        theirs.append(harness.run(*their_command, python=flags.peer_python)[flags.clock])
    harness.compare("bdq_speed", f"BDQ on {task}, with rollouts of {length}", "Tianshou", ours, theirs, "steps/s")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(SETTINGS), help="by default all")
    parser.add_argument("--lengths", type=int, nargs="+", default=[1, SHARED["rollout_length"]], help="of the rollouts")
    parser.add_argument("--rows", type=int, default=1_000_000, help="in tfrl's memory")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="cpu is steadier on a busy machine")
    parser.add_argument("--measure", action="store_true", help="time only tfrl, in this process, and print JSON")
    flags = parser.parse_args()
    for task, length in itertools.product(flags.tasks, flags.lengths):
        settings = SETTINGS[task] | {"rollout_length": length}
        if flags.measure:
            print(json.dumps(measure(task, settings, flags.rows)))
        else:
            compare(task, settings, flags)
