"""Private: which files a folder stands for, and what it adds to their rows."""
