"""Emulated controllers wired to a phantom eye."""
