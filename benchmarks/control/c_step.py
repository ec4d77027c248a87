"""A controller as C

One step of the four tanks' `"network"` controller, with default settings and before training, which does not change its
work. The C file is built with `gcc -O2` and called from C. onnxruntime runs the ONNX file from Python, on one thread.
Both are given the same 80 samples of one plant over and over, and carry their state along. do-mpc plans 20 samples
ahead, with the true state and model of that plant. Times are by each process's CPU clock. The compiled size is that of
the object file's code and data.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.control import four_tanks
from benchmarks.store import record

KEYS = ("observation_measurement", "observation_set_point", "observation_last_action")
ONNX_PASSES = 100
MAIN = r"""
#include <stdio.h>
#include <string.h>
#include <time.h>
#include "tanks.h"

#define SAMPLES 80
#define PASSES 1000

int main(void) {
    float samples[SAMPLES][3][2];
    tanks_inputs in;
    tanks_outputs out;
    if (!fread(samples, sizeof samples, 1, stdin)) return 1;
    clock_t start = clock();
    for (int pass = 0; pass < PASSES; ++pass) {
        memset(in.state, 0, sizeof in.state);
        for (int i = 0; i < SAMPLES; ++i) {
            memcpy(in.observation_measurement, samples[i][0], sizeof samples[i][0]);
            memcpy(in.observation_set_point, samples[i][1], sizeof samples[i][1]);
            memcpy(in.observation_last_action, samples[i][2], sizeof samples[i][2]);
            tanks_step(&in, &out);
            if (!out.valid) return 1;
            memcpy(in.state, out.next_state, sizeof in.state);
        }
    }
    printf("%f", 1e6 * (clock() - start) / CLOCKS_PER_SEC / PASSES / SAMPLES);
    return 0;
}
"""


def samples():
    """[sample, key, 2]: what two PI loops see of one plant."""
    seen = []
    loops = four_tanks.two_pi_loops(2.0, 40.0)

    def controller(*signals):
        seen.append(np.concatenate(signals))
        return loops(*signals)

    four_tanks.play(controller, four_tanks.scenarios(1, 17))
    return np.array(seen, np.float32)


def measure_onnx(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    (state_size,) = [each.shape[1] for each in session.get_inputs() if each.name == "state"]
    rows = [dict(zip(KEYS, sample[:, None], strict=True)) for sample in samples()]
    start = time.process_time()
    for _ in range(ONNX_PASSES):
        state = np.zeros((1, state_size), np.float32)
        for row in rows:
            row["state"] = state
            _, _, state = session.run(["action", "valid", "next_state"], row)
    return 1e6 * (time.process_time() - start) / ONNX_PASSES / len(rows)


def main():
    import tfrl
    from benchmarks.control.tanks_loop import tanks_loop

    flags = harness.parser(__doc__).parse_args()
    policy = tfrl.PPG(tanks_loop(), seed=17).policy
    ours = []
    onnx = []
    mpc = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        policy.export(folder / "tanks.onnx")
        policy.export(folder / "tanks.c")
        (folder / "main.c").write_text(MAIN)
        subprocess.run(["gcc", "-O2", "-c", "tanks.c"], cwd=folder, check=True)
        subprocess.run(["gcc", "-O2", "main.c", "tanks.o", "-lm", "-o", "main"], cwd=folder, check=True)
        for _ in range(flags.repeats):
            ours.append(float(subprocess.check_output([folder / "main"], input=samples().tobytes())))
            onnx.append(harness.run("benchmarks.control.c_step", "onnx", folder / "tanks.onnx"))
            mpc.append(harness.run("benchmarks.control.peer_tanks_mpc", python=flags.peer_python))
        sizes = subprocess.check_output(["size", folder / "tanks.o"], text=True).splitlines()[1].split()
        compiled_bytes = sum(map(int, sizes[:3]))
        source_bytes = (folder / "tanks.c").stat().st_size

    harness.compare("c_step", "One step for the four tanks", "onnxruntime", ours, onnx, "µs")
    harness.compare("c_step", "One step for the four tanks", "do-mpc", ours, mpc, "µs")
    figures = {"Compiled": f"{compiled_bytes / 1000:.1f} kB", "Source": f"{source_bytes / 1000:.0f} kB"}
    record("c_size", {"Controller": "four tanks"}, figures)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["onnx", path]:
            print(json.dumps(measure_onnx(path)))
        case _:
            main()
