"""Gathering experience from environments and games. Internal."""
