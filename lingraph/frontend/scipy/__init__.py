"""lingraph's versions of SciPy's functions."""
