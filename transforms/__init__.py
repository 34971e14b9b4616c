"""Passes over SDFGs."""
