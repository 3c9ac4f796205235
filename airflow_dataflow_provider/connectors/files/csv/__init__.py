"""CSV. A file's `layout` is found, its body is cut into `blocks`, and each goes through the `parser`."""
