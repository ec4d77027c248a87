"""The bases that agents are written on."""
