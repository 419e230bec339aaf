"""Traced graphs, and those of a .json export."""
