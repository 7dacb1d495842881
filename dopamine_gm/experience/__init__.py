"""What an agent has lived through, and when it is drawn to learn from."""
