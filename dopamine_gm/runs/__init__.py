"""What a run stores, and what makes two runs the same. Nothing here imports TensorFlow."""
