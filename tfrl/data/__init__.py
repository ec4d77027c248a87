"""Experience as data: memories, logs and exploration noise. Internal."""
