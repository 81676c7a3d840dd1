"""One module for each file format. Each has `describe(path) -> Stack`."""
