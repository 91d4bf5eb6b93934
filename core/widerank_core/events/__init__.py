"""The log folder: impressions, feedback, and the join of the two."""
