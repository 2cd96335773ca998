"""Private: file systems and object stores, and writes that never leave half a file."""
