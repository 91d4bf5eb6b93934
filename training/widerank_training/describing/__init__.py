"""What a version says about itself: its example request, its probes and its report."""
