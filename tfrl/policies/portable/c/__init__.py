"""A policy as a C99 source and its header."""
