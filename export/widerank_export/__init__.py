"""Turning trained weights into checked ONNX graphs."""
