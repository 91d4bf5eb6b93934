"""`widerank init`: drafting a spec from a log."""
