"""Compares runs: readers, statistics, figures and tables. Nothing here imports TensorFlow."""
