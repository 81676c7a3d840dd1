"""Fine-tunes, compares, adopts and checks the lab's own models."""
