"""Correcting a model's masks, and the queue of scans that await it."""
