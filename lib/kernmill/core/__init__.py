"""Private: blocks, partitions, the kernel sum, scaling, metrics and parameters."""
