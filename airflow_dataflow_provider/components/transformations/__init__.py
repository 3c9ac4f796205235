"""Components between a source and a destination."""
