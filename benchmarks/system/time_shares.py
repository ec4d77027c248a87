"""Where a warm agent's time goes on one core, at the settings of the speed benchmarks. It needs Linux's `perf`."""

import argparse
import collections
import os
import re
import signal
import subprocess
import tempfile
import time

from benchmarks import harness
from benchmarks.bdq import speed as bdq_speed
from benchmarks.games import speed as nfsp_speed
from benchmarks.store import record
from benchmarks.trpo import speed as trpo_speed

SECONDS = 8
#: The first pattern that matches the library and the name of a function gives its part.
PARTS = {
    "Matrix products": r"ynn::(dot_|transpose_|interleave)|gemm|gebp|gemv",
    "Other compiled code": r"JIT|ynn::|slinky",
    "Python and the simulator": r"python|numpy|_multiarray|mujoco|libm\.",
    "TensorFlow's runtime and the system": "",
}
#: OpenSpiel's NFSP takes about so many gradient steps of each kind for each hand.
NFSP_PACES = dict.fromkeys(nfsp_speed.PACES, 0.052)


def jobs():
    """The task, the agent and its settings, by name."""
    import tfrl

    nfsp_settings = nfsp_speed.SETTINGS | NFSP_PACES
    return {
        "TRPO, compiled Pendulum": (tfrl.envs.Pendulum, tfrl.TRPO, trpo_speed.PENDULUM),
        "TRPO, HalfCheetah-v5": ("HalfCheetah-v5", tfrl.TRPO, trpo_speed.CHEETAH),
        "BDQ, Pendulum-v1": ("Pendulum-v1", tfrl.BDQ, bdq_speed.SETTINGS["Pendulum-v1"]),
        "BDQ, HalfCheetah-v5": ("HalfCheetah-v5", tfrl.BDQ, bdq_speed.SETTINGS["HalfCheetah-v5"]),
        "NFSP, Leduc poker": (tfrl.games.LeducPoker(), tfrl.NFSP, nfsp_settings),
    }


def rate(agent, seconds):
    """Trains for some seconds, and returns the steps a second."""
    before = agent.steps
    started = time.perf_counter()
    agent.learn(2**62, callbacks=[lambda *_: time.perf_counter() - started > seconds], progress=False)
    return (agent.steps - before) / (time.perf_counter() - started)


def profile(agent):
    """The steps a second, and the percentage of the samples in each part."""
    with tempfile.TemporaryDirectory() as folder:
        sample = ["perf", "record", "--quiet", "--freq", "999", "--pid", str(os.getpid()), "--output", "samples"]
        with subprocess.Popen(sample, cwd=folder) as perf:
            speed = rate(agent, SECONDS)
            perf.send_signal(signal.SIGINT)
        command = ["perf", "report", "--input", "samples", "--stdio", "--show-nr-samples", "--sort", "dso,symbol"]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    samples = collections.Counter()
    for count, place in re.findall(r"^ +[\d.]+% +(\d+) +(.*)", report, re.MULTILINE):
        samples[next(part for part, pattern in PARTS.items() if re.search(pattern, place))] += int(count)
    return speed, {part: 100 * samples[part] / samples.total() for part in PARTS}


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ.update(harness.QUIET_AND_SINGLE_THREADED)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name, (task, agent_class, settings) in jobs().items():
        with agent_class(task, agent_class.config_class(**settings)) as agent:
            for _ in range(2):  # The first call compiles, and the second gets past `learning_starts`.
                rate(agent, 1)
            speed, shares = profile(agent)
        print(f"{name}: {speed:,.0f} steps/s")
        record("time_shares", {"Job": name}, {part: f"{share:.0f}%" for part, share in shares.items()})
