"""`cache`: the operator, its files, and their format."""
