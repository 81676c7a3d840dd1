"""Choosing the source of live scans."""
