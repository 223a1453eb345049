"""Runs the user's script so that it leaves no process behind, and their files as they were."""
