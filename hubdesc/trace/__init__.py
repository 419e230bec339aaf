"""A Layer as a graph. This is the only room that patches Paddle."""
