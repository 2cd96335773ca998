"""The exact SVM with a linear kernel, solved on its weight vector."""
