"""Projection, dynamic programming, fit tests and calibration: built on the maths alone."""
