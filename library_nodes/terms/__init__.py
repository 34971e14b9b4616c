"""Values with NumPy's operators, in which nodes and rewrites state their rules."""
