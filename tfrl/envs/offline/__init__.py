"""Logs in place of environments: as a kind of task, and as the evidence for what a policy is worth."""
