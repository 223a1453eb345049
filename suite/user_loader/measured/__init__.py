"""Builds, counts and audits the user's loader in a trial's process."""
