"""From a plan to a function that Python can call."""
