"""File formats: bytes to batches and back, whatever holds the bytes."""
