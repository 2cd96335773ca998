"""Private: reading tables. Each format gives a `Table` of Arrow batches, and `dataset` turns any of them into rows."""
