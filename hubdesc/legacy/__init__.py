"""PaddleHub 1.x files, read into the same dataclasses without Paddle."""
