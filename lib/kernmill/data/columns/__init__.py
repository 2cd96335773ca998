"""The kinds of column: a class each, listed in `kinds`, and the parsers that they use."""
