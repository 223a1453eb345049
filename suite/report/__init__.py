"""The terminal and HTML, from a stored result alone."""
