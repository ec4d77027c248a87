"""Neural fictitious self-play. Internal: use `tfrl.NFSP`."""
