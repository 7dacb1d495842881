"""Trains one run: builds its parts from gin, plays its phases, and stops cleanly."""
