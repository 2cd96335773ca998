"""Private: reading Parquet, CSV and DataFrames."""
