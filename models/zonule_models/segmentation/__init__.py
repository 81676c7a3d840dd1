"""Runs and scores segmentation models."""
