"""Gin: reading its files, finding mistakes in them, and telling which settings are in use."""
