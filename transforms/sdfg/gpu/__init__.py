"""Passes that move an SDFG to the GPU."""
