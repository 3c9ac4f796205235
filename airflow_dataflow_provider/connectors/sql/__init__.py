"""Reading and loading tables: a dialect for each database, and the modes and the ledger that they all share."""
