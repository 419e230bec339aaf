"""The one graph: its values, operators and blocks, its front ends, and what is done to it without Paddle."""
