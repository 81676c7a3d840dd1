"""Data sets that people label: their files, the drawing tools, import, export and merging."""
