"""The speckle inspector."""
