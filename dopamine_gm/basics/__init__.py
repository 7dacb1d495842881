"""Small helpers that every layer may use. None of them loads TensorFlow."""
