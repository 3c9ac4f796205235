"""What `DbSource` and `DbDestination` stand on: a database a file, and the loading logic that they share."""
