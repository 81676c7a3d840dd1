"""The IOL calculator, its records and its studies. Needs no device."""
