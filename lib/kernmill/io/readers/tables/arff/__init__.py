"""Private: ARFF files, the format of Weka, MEKA and MULAN."""
