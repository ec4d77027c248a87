"""What all agents share: the base class, rollouts, run folders, checkpoints, callbacks and evaluation. Internal."""
