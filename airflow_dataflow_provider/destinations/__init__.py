"""Components that write rows."""
