"""The front end for the protobuf of Paddle 1 and 2: a .pdmodel, or the __model__ of a PaddleHub module."""
