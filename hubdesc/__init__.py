"""Package PaddlePaddle models with their training attributes."""
