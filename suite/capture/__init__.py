"""What runs inside the user's training script, to take its loader and time its step."""
