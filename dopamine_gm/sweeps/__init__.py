"""Grids of runs, on one machine or on Slurm."""
