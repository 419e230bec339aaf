"""The descriptor: frozen dataclasses, their wire form, name patterns and differences."""
