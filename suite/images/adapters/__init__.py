"""Each file wraps one loading library as a DataModule."""
