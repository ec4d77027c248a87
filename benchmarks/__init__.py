"""The scripts behind docs/benchmarks.md. README.md in this folder says how to run one, and how to add one.

The peers' environment has no TensorFlow, so a module that they share imports tfrl only inside its functions.
"""
