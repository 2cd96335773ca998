"""Private: support vector machines."""
