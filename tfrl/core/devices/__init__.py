"""Where the work runs: GPUs, clusters and replicas."""
