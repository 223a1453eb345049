"""Finds out why the user's own loader is slow: its stages, its costliest lines, and the known causes."""
