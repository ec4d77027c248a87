"""Runs each FILE.onnx in a folder on the inputs in FILE.npz, where TensorFlow and tfrl cannot be imported."""

import sys
from pathlib import Path

sys.modules.update(tensorflow=None, keras=None, tfrl=None)

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402

for path in Path(sys.argv[1]).glob("*.onnx"):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    values = session.run(None, dict(np.load(path.with_suffix(".npz"))))
    np.savez(path.with_suffix(".out.npz"), **dict(zip(names, values, strict=True)))
