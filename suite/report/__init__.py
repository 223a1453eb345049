"""Shows a result in the terminal and as HTML, from the stored result alone."""
