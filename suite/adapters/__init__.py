"""One file for each library, and their catalog."""
