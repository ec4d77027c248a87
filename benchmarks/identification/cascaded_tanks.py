"""A neural model of the Cascaded Tanks

The benchmark of Schoukens, Mattsson, Wigren and Noël (2016) has one record to fit and one to test on, each of 1,024
rows. The script takes its CSV file, with the columns uEst, yEst, uVal and yVal. Settings are the defaults, which give
two states. The test error is that of a free run from the first five rows, over all rows. Times are those of the
process's CPU clock on one thread, with compiling. The defaults were chosen on these records, with seed 0.
"""

import argparse
import time

import numpy as np
import pandas as pd

import tfrl
from benchmarks.store import listed, record

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19, 20, 21])
flags = parser.parse_args()

data = pd.read_csv(flags.file)
fitting, testing = ({"t": 4.0 * data.index, "u": data[f"u{part}"], "y": data[f"y{part}"]} for part in ("Est", "Val"))
identify = tfrl.identify  # Loads TensorFlow.
errors = []
reported = []
seconds = []
for seed in flags.seeds:
    start = time.process_time()
    model = identify(fitting, time="t", inputs="u", outputs="y", seed=seed)
    seconds.append(time.process_time() - start)
    errors.append(np.sqrt(np.mean((model.simulate(testing, warm_up=5)[:, 0] - testing["y"]) ** 2)))
    reported.append(model.rmse["y"])

figures = {
    "Test error, V": listed(errors, ".3f"),
    "Mean": f"{np.mean(errors):.3f}",
    "`model.rmse`, V": listed(reported, ".2f"),
    "A fit, s": listed(seconds),
}
record("cascaded_tanks", {"Seeds": listed(flags.seeds)}, figures)
