"""What training and serving share: features, the spec, the store, and inference."""
