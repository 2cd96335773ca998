"""Private: reading libsvm text."""
