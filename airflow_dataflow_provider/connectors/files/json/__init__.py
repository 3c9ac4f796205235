"""JSON lines and arrays, read without changing a value, and written."""
