"""Private: from files and frames to checked blocks of rows."""
