"""Each way in which a dataset is laid out has a reader here, and a line in `catalog.py`."""
