"""Where a value comes from: a request or the catalog."""
