"""Measures the lens material in a volume."""

STAGES = ("before", "after")
