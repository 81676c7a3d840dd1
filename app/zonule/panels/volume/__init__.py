"""Pre- and post-op volumes."""
