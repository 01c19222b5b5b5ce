"""The NumPy engine: forward and backward passes that keep every value."""
