"""Keys, sorts, joins and groups, in memory and on disk."""
