"""PaddleHub's modules."""
