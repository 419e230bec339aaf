"""The graphs of PaddleHub 1.x modules and of .pdmodel exports."""
