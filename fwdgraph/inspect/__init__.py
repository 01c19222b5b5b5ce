"""Tools that explain a pass and find faults in it."""
