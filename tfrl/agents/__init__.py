"""The built-in algorithms, each in a folder with its config and presets. Internal."""
