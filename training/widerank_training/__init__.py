"""Reading logs, preparing examples, the TensorFlow model, its loop, and evaluation."""
