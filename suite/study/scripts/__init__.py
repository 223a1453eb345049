"""A training script as the subject of a study, and `suite run`."""
