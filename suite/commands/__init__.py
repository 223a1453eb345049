"""Opens a study on the right kind of data, from what was typed. `cli.py` and `api.py` call this."""
