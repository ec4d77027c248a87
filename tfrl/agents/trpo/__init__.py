"""Trust region policy optimisation. Internal: use `tfrl.TRPO`."""
