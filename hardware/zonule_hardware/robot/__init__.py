"""The robot interface and its drivers."""
