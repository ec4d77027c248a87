"""What the server that forks jobs imports. TensorFlow must not start its threads here."""

import gc
import importlib

from tfrl.cli.process import prepare_process

prepare_process()
importlib.import_module("tfrl.extend")
gc.freeze()
