"""From generated source to a fast, checked call."""
