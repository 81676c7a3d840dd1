"""Speckle statistics."""
