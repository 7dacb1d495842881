"""What this machine or job has: cores, memory and GPUs."""
