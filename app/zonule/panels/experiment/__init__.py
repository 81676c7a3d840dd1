"""Recording at the bench, and reviewing what was recorded."""
