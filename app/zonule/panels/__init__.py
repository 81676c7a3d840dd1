"""One folder for each docked panel."""
