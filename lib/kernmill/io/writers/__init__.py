"""Private: writing predictions."""
