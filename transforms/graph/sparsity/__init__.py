"""Skips the known zeros and ones of small matrices, by writing their work out element by element."""
