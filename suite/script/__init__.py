"""Takes the loaders of a user's training script, protects its files, times it, and runs it with the winner."""
