"""Setting up a real bench."""
