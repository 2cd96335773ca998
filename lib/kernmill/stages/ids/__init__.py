"""Effects of ids: a level, and slopes on numbers, for each value of a category."""
