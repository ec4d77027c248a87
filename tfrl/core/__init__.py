"""What every subject builds on: errors, settings, spaces, storage, compiling and devices. Internal."""
