"""What runs inside the user's training script: it takes its loaders, times it, or applies a winner to it."""
