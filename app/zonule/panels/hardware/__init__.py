"""The robot and the vitrectomy console."""
