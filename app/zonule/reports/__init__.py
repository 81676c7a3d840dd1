"""Sheets and reports, drawn once for the screen, the printer and PDF."""
