"""What computes each operator. `table.py` is the way in."""
