"""Computation on arrays and tables: no Qt, no devices."""
