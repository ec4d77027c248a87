"""Building graphs, compiling them with XLA, and calling Python from them. Internal."""
