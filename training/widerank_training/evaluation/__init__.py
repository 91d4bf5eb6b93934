"""How good a version is: `evaluate`, `predict`, the gate and the report."""
