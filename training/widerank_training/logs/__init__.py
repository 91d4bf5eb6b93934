"""Reading and writing tables of rows. Nothing here needs TensorFlow."""
