"""Devices, and the authority to move them."""
