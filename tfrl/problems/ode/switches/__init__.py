"""The switches in users' functions: comparisons, signs and roundings of what depends on the time or the state.

As in Modelica, each is a surface. Its result is held while a step is taken, and changes where the surface is crossed.
"""
