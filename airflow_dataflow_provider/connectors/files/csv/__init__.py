"""CSV. A file's `layout` is found, its body is cut into `blocks`, and each is split into `fields`."""
