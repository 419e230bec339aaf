"""What a training run holds besides its model and optimizers."""
