"""The branching dueling Q-network. Internal: use `tfrl.BDQ`."""
