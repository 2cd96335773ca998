"""Private: similarity-based multi-label learning. Equation numbers are those of Rossi et al."""
