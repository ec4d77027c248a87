"""One action from onnxruntime against Stable-Baselines3's `predict`, for TRPO's 64-64 policy on Pendulum-v1."""

import json
import sys
import tempfile
import timeit

import numpy as np

from benchmarks import harness

CALLS = 5_000


def microseconds(act):
    return 1e6 * min(timeit.repeat(act, number=CALLS, repeat=3)) / CALLS


def measure_onnx(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    inputs = {"observation": np.ones((1, 3), "f")}
    return microseconds(lambda: session.run(["action", "valid"], inputs))


def measure_peer():
    from sb3_contrib import TRPO

    model = TRPO("MlpPolicy", "Pendulum-v1", device="cpu")
    observation = np.ones(3, "f")
    return microseconds(lambda: model.predict(observation, deterministic=True))


def main():
    import tfrl

    flags = harness.parser(__doc__).parse_args()
    with tfrl.TRPO("Pendulum-v1") as agent:
        agent.learn(1)
    ours = []
    theirs = []
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/policy.onnx"
        agent.policy.export(path)
        for _ in range(flags.repeats):
            ours.append(harness.run("benchmarks.system.onnx_speed", "onnx", path))
            theirs.append(harness.run("benchmarks.system.onnx_speed", "peer", python=flags.peer_python))
    job = "One action for Pendulum, in onnxruntime"
    harness.compare("action_speed", job, "Stable-Baselines3's `predict`", ours, theirs, "µs")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["onnx", path]:
            print(json.dumps(measure_onnx(path)))
        case ["peer"]:
            print(json.dumps(measure_peer()))
        case _:
            main()
