"""Array types, values, errors and the base class of nodes."""
