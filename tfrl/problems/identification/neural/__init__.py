"""Fitting a neural ODE with hidden states."""
