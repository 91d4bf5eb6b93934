"""The stages that a request passes, one module each. `scorer.py` runs them in order."""
