"""Takes a dataset from what the user names to checked, ordered records."""
