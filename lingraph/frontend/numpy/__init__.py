"""A handler for each NumPy function that can be traced."""
