"""Wide & Deep in TensorFlow: its inputs, its parameters and its forward pass."""
