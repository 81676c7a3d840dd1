"""The pedal of the vitrectomy console: interface and drivers."""
