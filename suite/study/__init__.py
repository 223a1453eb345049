"""Runs a study: it decides which trials to run and in which order, and draws the conclusion."""
