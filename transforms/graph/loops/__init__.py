"""The passes that find the independent trips of a loop."""
