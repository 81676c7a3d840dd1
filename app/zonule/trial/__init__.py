"""Wires source, segmenter, guidance and supervisor together, without Qt."""
