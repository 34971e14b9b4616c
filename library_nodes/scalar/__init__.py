"""Functions on one element, and the formulas that elementwise nodes make of them."""
