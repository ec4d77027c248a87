"""Recurrent TRPO against sb3-contrib's RecurrentPPO, on Gymnasium's CartPole without its velocities.

For the rate, both have 16 environments of 128 steps, an actor and a critic that each have a recurrent layer and then
64-64, and ten epochs of batches of 128. tfrl's GRU has 75 units, and so a few more weights than the peer's LSTM of 64.
For the time to a mean return of 475 over the last 20 training episodes, which includes building and compiling,
tfrl has its defaults and a GRU of 64, and the peer the settings of RL Zoo's CartPoleNoVel-v1.
"""

import dataclasses
import json
import sys
import time

from benchmarks import harness
from benchmarks.store import record
from benchmarks.tasks.envs import TASKS

SCORE = 475
OURS = "benchmarks.tasks.recurrent_speed"
PEER = "benchmarks.tasks.peer_sb3"


def measure_rate():
    import tfrl

    agent = tfrl.TRPO(
        TASKS["cartpole-no-velocity"],
        dataclasses.replace(tfrl.TRPOConfig.preset("paper"), num_envs=16, recurrent_size=75),
    )
    agent.learn(2048)
    started = time.perf_counter()
    agent.learn(11 * 2048)
    return {"rate": 10 * 2048 / (time.perf_counter() - started)}


def measure_time(seed):
    import gymnasium

    import tfrl

    returns = []

    class Recorded(gymnasium.wrappers.RecordEpisodeStatistics):
        def step(self, action):
            result = super().step(action)
            info = result[-1]
            if "episode" in info:
                returns.append(float(info["episode"]["r"]))
            return result

    def reached(*_):
        return len(returns) >= 20 and sum(returns[-20:]) / 20 >= SCORE

    config = tfrl.TRPOConfig(recurrent_size=64)
    agent_class = tfrl.TRPO  # It imports TensorFlow. The peer's imports are not timed either.
    started = time.perf_counter()
    agent = agent_class(lambda: Recorded(TASKS["cartpole-no-velocity"]()), config, seed=seed)
    agent.learn(150_000, callbacks=[reached])
    return {"steps": agent.steps, "seconds": time.perf_counter() - started, "reached": reached()}


def describe(run):
    text = f"{run['steps']:,} steps, {run['seconds']:,.0f} s"
    return text if run["reached"] else f"over {text}"


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[17, 18, 19], help="for the time to the score")
    flags = parser.parse_args()
    ours = []
    theirs = []
    for _ in range(flags.repeats):
        ours.append(harness.run(OURS, "rate")["rate"])
        theirs.append(harness.run(PEER, 2 * 2048, python=flags.peer_python)["rate"])
    if flags.repeats:
        harness.compare("recurrent_speed", "Recurrent TRPO", "RecurrentPPO", ours, theirs, "steps/s")

    for seed in flags.seeds:
        our_run = harness.run(OURS, "time", seed)
        their_run = harness.run(PEER, 100_000, "--until", SCORE, "--seed", seed, python=flags.peer_python)
        figures = {"TRPO": describe(our_run), "RecurrentPPO": describe(their_run)}
        record("recurrent_time_to_score", {"Seed": str(seed)}, figures)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["rate"]:
            print(json.dumps(measure_rate()))
        case ["time", seed]:
            print(json.dumps(measure_time(int(seed))))
        case _:
            main()
