"""Schema inference: `widerank init` drafts a spec from a log."""
