"""Local models: the rows are divided into cells, and each cell is fitted with a halo of its neighbours' rows."""
