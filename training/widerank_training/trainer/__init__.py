"""Training: optimisers, the loop, hyperparameter tuning, warm starts and several workers."""
