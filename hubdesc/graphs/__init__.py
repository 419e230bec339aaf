"""A stored graph as a Layer."""
