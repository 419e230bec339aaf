"""The graph of a PaddleHub 1.x module as a Layer. `support`, `schema` and `plan` need no Paddle."""
