"""Models of a plant from its records: the constants of the user's `equations`, or a `neural` ODE."""
