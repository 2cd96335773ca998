"""Private: CSV files."""
