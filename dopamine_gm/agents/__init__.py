"""The agents and their parts: tensors in, actions out. Nothing here imports Dopamine."""
