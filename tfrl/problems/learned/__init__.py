"""Dynamics, costs and endings that are fitted to logged steps."""
