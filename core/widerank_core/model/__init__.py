"""A version's ONNX graphs, and what they take and give. Nothing here knows a request."""
