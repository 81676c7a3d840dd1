"""A 3D eye and the OCT image it gives."""
