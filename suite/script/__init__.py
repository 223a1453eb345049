"""A user's training script: taking its loaders, protecting its files, timing it, and running it with the winner."""
