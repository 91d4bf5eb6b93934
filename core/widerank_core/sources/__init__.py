"""Where a value comes from: a request, or the table of items or of users."""
