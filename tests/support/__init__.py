"""What several test modules share."""

import gc

# TensorFlow's import and its tracing make millions of lasting objects, which the collector would search many times.
gc.set_threshold(100_000)
