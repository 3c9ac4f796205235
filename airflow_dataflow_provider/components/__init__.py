"""The built-in components, one in each file."""
