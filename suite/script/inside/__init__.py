"""This code runs inside the script's own processes."""
