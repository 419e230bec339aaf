"""Optimizers and schedules as data. Needs no Paddle; train/ brings them to life.

All that differs from one of Paddle's classes to the next is in the two tables of kinds.py.
"""
