"""Private: reading data, and storing models and predictions."""
