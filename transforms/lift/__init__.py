"""Reads part of an SDFG into the value graph. What can't be read exactly raises NotLiftable."""
