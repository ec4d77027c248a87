"""The cost of a control problem under a policy, and its gradient. Internal: `tfrl.ppg` is its public face."""
