"""Continuous-time policy gradients. Internal: use `tfrl.PPG` and `tfrl.ModelBasedPPG`."""
