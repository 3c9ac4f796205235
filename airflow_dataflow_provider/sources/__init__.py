"""Components that read rows."""
