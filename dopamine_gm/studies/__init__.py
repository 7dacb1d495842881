"""The `fit` and `contraction` commands."""
