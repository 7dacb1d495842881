"""What the distributions, kernels and metrics are built on, and the losses of other agents."""
