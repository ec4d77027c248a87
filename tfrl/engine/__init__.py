"""Running rounds of collecting and updating on any devices, and undoing those that fail. Internal."""
