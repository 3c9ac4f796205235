"""Reading and writing files and databases."""
