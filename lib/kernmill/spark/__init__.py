"""Spark ML estimators."""
