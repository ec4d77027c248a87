"""The base of an agent for each kind of task."""
