"""The model store: versions, what is live, and migrations of older formats."""
