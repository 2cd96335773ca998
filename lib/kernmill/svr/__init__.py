"""Private: ε-SVR, as an SVM of two examples for each row."""
