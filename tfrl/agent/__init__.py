"""The bases of all agents, and what their updates are made of. Internal: `tfrl.extend` is its public face."""
