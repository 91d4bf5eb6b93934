"""The HTTP service around the scorer."""
