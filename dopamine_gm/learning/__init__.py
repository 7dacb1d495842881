"""The learner, the terms of its loss, their targets, and the optimizer."""
