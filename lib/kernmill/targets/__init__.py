"""Private: what a model predicts. Each kind of label is one class."""
