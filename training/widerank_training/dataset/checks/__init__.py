"""What is wrong or suspect in a log, found before training starts."""
