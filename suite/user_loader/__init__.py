"""Tunes a user's Dataset, DataLoader or DataModule: it holds the tuned copy, and the study that finds the settings."""
