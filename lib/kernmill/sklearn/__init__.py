"""Estimators that run in one process, with no JVM."""
