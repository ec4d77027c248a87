"""Steps, time and peak memory of one gradient as the horizon grows tenfold, with `max_steps` at its limit. Needs Linux.

The problem is that of ppg_speed.py with 256 start states, but undamped and unforced, so that the steps grow too.
"""

import argparse
import ctypes
import re
import time
from pathlib import Path

import numpy as np
from ppg_speed import inputs, pendulum_gradient

import tfrl


def resident_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--horizons", type=float, nargs="+", default=[100, 1000])
parser.add_argument("--method", choices=["Interpolating", "Quadrature"], default="Interpolating")
args = parser.parse_args()

weights, _ = inputs()
weights[-2] *= 0
x0 = np.random.default_rng(0).uniform(-1, 1, (256, 2))
method = getattr(tfrl.ppg, args.method)(rtol=1e-4, atol=1e-4, max_steps=1_000_000)
for horizon in args.horizons:
    gradient = pendulum_gradient(weights, method, horizon, damping=0.0)
    gradient(x0)
    # Gives back what the first call freed, and starts the peak afresh.
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, started = resident_megabytes("VmRSS"), time.process_time()
    steps = gradient(x0).evaluations.f // 6
    seconds, peak = time.process_time() - started, resident_megabytes("VmHWM") - before
    print(
        f"T = {horizon:g}: {steps:,} forward steps, {seconds:.2f} CPU-seconds, peak memory +{peak:.1f} MiB", flush=True
    )
