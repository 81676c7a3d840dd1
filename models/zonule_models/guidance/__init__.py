"""From masks to a map of the eye, a target and a safe path."""
