"""Runs the script of a user so that it leaves no process behind, and their files as they were."""
