"""The scorer and the HTTP service around it."""
