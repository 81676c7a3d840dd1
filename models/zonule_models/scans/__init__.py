"""Scans, their geometry, the class table and file formats."""
