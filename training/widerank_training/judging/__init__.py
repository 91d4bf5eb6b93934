"""How good a model is: metrics, the gate and the report."""
