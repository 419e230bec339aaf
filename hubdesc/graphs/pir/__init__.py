"""Graphs of Paddle 3 models: traced to PIR when saved, and replayed operator by operator when loaded."""
