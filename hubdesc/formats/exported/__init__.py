"""Paddle's inference exports: a graph, and weights that only the graph can name."""
