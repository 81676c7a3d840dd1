"""A section through the retina, with disease and surgical tools, seen by many scanners."""
