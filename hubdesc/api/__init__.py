"""Joins the parts. Paddle is imported on first use."""
