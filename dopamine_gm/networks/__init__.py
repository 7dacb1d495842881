"""Torsos, heads and Keras models, and how they are compiled and placed."""
