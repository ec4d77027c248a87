"""Setting up this process, and starting others."""
