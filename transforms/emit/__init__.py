"""From a value graph to an SDFG."""
