"""Gathering rollouts from a batch of environments."""
