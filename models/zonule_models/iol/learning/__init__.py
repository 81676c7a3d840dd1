"""Models learned from a clinic's own eyes: formula refinements and corneal power."""
