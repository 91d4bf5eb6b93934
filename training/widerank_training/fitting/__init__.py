"""The TensorFlow model and its training loop."""
