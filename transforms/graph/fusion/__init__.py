"""Passes that merge steps, so that less is stored and fewer kernels start."""
