"""`dopamine-gm doctor`: what this machine sees, whether its updates are right, and its speed."""
