"""Private: a Gaussian process whose kernel is learned from the data. docs/gp.md has the equations."""
