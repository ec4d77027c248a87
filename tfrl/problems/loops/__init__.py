"""Sampled control loops: a plant in continuous time, under a controller that measures and acts at fixed instants."""
