"""How much of a number each type keeps."""

FLOAT_DIGITS = 15
"""A Float64 keeps any number of this many digits."""
WHOLE_FLOATS = 2.0**53
"""A Float64 keeps every whole number below this."""
MAX_DECIMAL_DIGITS = 38
