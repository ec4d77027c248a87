"""The scripts behind docs/benchmarks.md. Run one from the root of the clone: `python -m benchmarks.trpo.speed`.

Each folder is a subject. Its `peer_*.py` run in the peers' environment, which has no TensorFlow, so a module that
they share imports tfrl only inside its functions.
"""
