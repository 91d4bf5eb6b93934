"""A log on disk: parsed once, counted, and split into training, validation and test rows."""
