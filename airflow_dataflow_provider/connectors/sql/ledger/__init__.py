"""The ledger: a table whose entries commit with a transaction's rows, and tell a retry what is done."""
