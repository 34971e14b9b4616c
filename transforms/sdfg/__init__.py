"""Passes on SDFGs."""
