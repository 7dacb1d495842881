"""Episodes that something else played, read from a user's table."""
