"""The spec: its schema, its YAML form, and overrides."""
