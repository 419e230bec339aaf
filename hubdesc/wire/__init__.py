"""Code generated from proto/ by `python setup.py generate_proto`."""
