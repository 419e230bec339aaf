"""A graph as a Layer: one runner, and one table of kernels."""
