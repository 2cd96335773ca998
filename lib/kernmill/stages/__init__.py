"""Stages of a fit. Each takes rows and the sums so far, and gives a term and its left-out sums."""
