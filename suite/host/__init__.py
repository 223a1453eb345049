"""Runs the process that trials are forked from. On the measured side, it alone knows each kind of data."""
