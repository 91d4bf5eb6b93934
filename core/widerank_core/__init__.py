"""What training and serving share: the spec, the value rules, the encoding and the stored formats."""
