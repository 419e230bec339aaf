"""Optimizers that honour every parameter attribute, and that resume exactly."""
