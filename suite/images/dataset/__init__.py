"""Lists a dataset's files and targets, selects a checked manifest, and stores converted copies."""
