"""From logged rankings and their feedback to training rows and experiment results."""
