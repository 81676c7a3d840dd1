"""Trials on disk: recording them, reading them back, and grouping them into experiments."""
