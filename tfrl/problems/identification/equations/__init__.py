"""Fitting the constants and start states of the user's equations."""
