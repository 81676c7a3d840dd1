"""The command line. Commands import what they need on first use, so each starts quickly."""
