"""Scans opened from files."""
