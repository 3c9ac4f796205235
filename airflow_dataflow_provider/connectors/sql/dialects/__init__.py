"""What differs from one database to the next. To add one, subclass `Dialect` and register it in `connections.py`."""
