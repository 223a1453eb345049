"""One reader for each way in which a dataset is laid out."""
