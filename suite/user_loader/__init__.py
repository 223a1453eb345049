"""A user's Dataset, DataLoader or DataModule: its tuned copy, and the study that finds the settings."""
