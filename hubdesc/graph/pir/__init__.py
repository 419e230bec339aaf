"""The front end for Paddle 3's programs: a trace, or the .json of an export."""
