"""The process that trials are forked from. It alone on the measured side knows each kind of data."""
