"""Each module lists its jobs in `JOBS`."""
