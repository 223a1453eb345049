"""Checks on what a loader delivers. A trial that fails one has no figure."""
