"""Steps that were recorded before training, and their order in time."""
