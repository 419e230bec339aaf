"""Live Paddle objects: Layers, Programs and optimizers. Importing this imports Paddle."""
