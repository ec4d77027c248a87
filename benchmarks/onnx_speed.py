"""One action from onnxruntime against Stable-Baselines3's `predict`, for TRPO's 64-64 policy on Pendulum-v1."""

import json
import sys
import tempfile
import timeit

import harness
import numpy as np

CALLS = 5_000


def rate(name, path):
    if name == "onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        inputs = {"observation": np.ones((1, 3), "f")}
        return CALLS / min(timeit.repeat(lambda: session.run(["action", "valid"], inputs), number=CALLS, repeat=3))
    from sb3_contrib import TRPO

    model = TRPO("MlpPolicy", "Pendulum-v1", device="cpu")
    observation = np.ones(3, "f")
    return CALLS / min(timeit.repeat(lambda: model.predict(observation, deterministic=True), number=CALLS, repeat=3))


if sys.argv[1:2] == ["measure"]:
    print(json.dumps(rate(*sys.argv[2:])))
    sys.exit()

flags = harness.parser(__doc__).parse_args()
with tempfile.TemporaryDirectory() as folder:
    import tfrl

    path = f"{folder}/policy.onnx"
    with tfrl.TRPO("Pendulum-v1") as agent:
        agent.learn(1)
    agent.policy.export(path)
    harness.compare(
        "One action, onnxruntime against Stable-Baselines3",
        lambda: harness.run(__file__, "measure", "onnx", path),
        lambda: harness.run(__file__, "measure", "peer", path, python=flags.peer_python),
        flags.repeats,
        "actions/s",
    )
