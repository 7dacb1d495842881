"""Sweeps, readers of results, reports and plots. Making a report imports no TensorFlow."""
