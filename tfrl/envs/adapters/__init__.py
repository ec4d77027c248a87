"""Stepping Gymnasium's environments in NumPy: singly, as vectors or in worker processes."""
