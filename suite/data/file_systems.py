"""This is the former name of a part of `files.py`."""

from suite.data.files import file_system as of  # noqa: F401
