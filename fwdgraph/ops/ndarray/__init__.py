"""NumPy's functions and ufuncs in terms of ops, which lets a node act as an ndarray."""
