"""Graphs as data: the operator sets, parsing, checking and cutting. None of it needs Paddle."""
