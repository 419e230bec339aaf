"""What a training run holds besides its model: optimizers, schedules, the data loader and random state."""
