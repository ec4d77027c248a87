"""What the server that forks jobs imports. TensorFlow must not start its threads here."""

import gc
import importlib

from tfrl.cli.processes.process import load_tensorflow, prepare_process

prepare_process()
load_tensorflow()
importlib.import_module("tfrl.extend")
gc.freeze()
