"""Recurrent TRPO against sb3-contrib's RecurrentPPO, on Gymnasium's CartPole without its velocities.

For the rate, both have 16 environments of 128 steps, an actor and a critic that each have a recurrent layer and then
64-64, and ten epochs of batches of 128. tfrl's GRU has 75 units, and so a few more weights than the peer's LSTM of 64.
For the time to a mean return of 475 over the last 20 training episodes, which includes building and compiling,
tfrl has its defaults and a GRU of 64, and the peer the settings of RL Zoo's CartPoleNoVel-v1.
"""

import json
import sys
import time

import harness
from ordinary_tasks import TASKS

SCORE = 475
PEER = "peers/recurrent_sb3.py"


def measure_rate():
    import tfrl

    agent = tfrl.TRPO(TASKS["cartpole-no-velocity"], tfrl.TRPOConfig(recurrent_size=75))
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
            returns.extend([float(result[4]["episode"]["r"])] if "episode" in result[4] else [])
            return result

    def reached(*_):
        return len(returns) >= 20 and sum(returns[-20:]) / 20 >= SCORE

    config = tfrl.TRPOConfig(recurrent_size=64)
    agent_class = tfrl.TRPO  # It imports TensorFlow. The peer's imports are not timed either.
    started = time.perf_counter()
    agent = agent_class(lambda: Recorded(TASKS["cartpole-no-velocity"]()), config, seed=seed)
    agent.learn(150_000, callbacks=[reached])
    return {"steps": agent.steps, "seconds": time.perf_counter() - started, "reached": reached()}


if sys.argv[1:2] == ["measure"]:
    print(json.dumps(measure_time(int(sys.argv[2])) if sys.argv[2:] else measure_rate()))
    sys.exit()

parser = harness.parser(__doc__)
parser.add_argument("--seeds", type=int, nargs="*", default=[17, 18, 19], help="for the time to the score")
flags = parser.parse_args()
if flags.repeats:
    harness.compare(
        "Recurrent TRPO against RecurrentPPO",
        lambda: harness.run(__file__, "measure")["rate"],
        lambda: harness.run(PEER, 2 * 2048, python=flags.peer_python)["rate"],
        flags.repeats,
    )
for seed in flags.seeds:
    ours = harness.run(__file__, "measure", seed)
    peers = harness.run(PEER, 100_000, "--until", SCORE, "--seed", seed, python=flags.peer_python)
    print(f"To a return of {SCORE}, seed {seed}: tfrl {ours}, RecurrentPPO {peers}", flush=True)
