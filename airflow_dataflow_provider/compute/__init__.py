"""Work on frames, with no I/O but spilling."""
