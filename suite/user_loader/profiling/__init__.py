"""Finds where the time of the user's loader goes, from its stages down to its lines."""
