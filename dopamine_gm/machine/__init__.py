"""What this machine or job has: memory and GPUs."""
