"""Refraction correction, from measured surfaces."""
