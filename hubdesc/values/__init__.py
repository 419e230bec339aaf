"""Python values to and from FlexibleData, and the registry of object types."""
