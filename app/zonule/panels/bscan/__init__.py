"""The live B-scan."""
