"""What `paddle.save` writes: pickles, read as data. No unpickler runs and nothing is imported."""
