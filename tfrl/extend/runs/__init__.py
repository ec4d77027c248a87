"""The training loop, and all that it writes: checkpoints, events and the run folder. Internal."""
