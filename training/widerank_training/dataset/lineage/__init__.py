"""What a version leaves for the next one to continue from."""
