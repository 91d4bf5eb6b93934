"""Live state in the service: the log folder's events, folded on top of a version's state."""
