"""Measuring a policy, once or during training. Internal."""
