"""Every transformation on frames in memory, in many shapes, beside hand-written code that does the same."""
