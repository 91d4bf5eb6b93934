"""From a click log to trained weights, and how good they are."""
