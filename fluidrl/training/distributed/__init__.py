"""Training with remote actors, on Ray. See docs/cluster.md."""
