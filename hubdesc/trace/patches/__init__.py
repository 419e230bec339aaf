"""What a trace changes in Paddle while it lasts."""
