"""Zonule: a desktop console for OCT-guided eye surgery research."""

__version__ = "0.1.0"
