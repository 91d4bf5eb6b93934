"""Where a store, a log or training files are kept: in a folder, or in a bucket with a local cache."""
