"""Watches what a script writes while it is tuned, and puts the files back."""
