"""The code that runs inside the script's own processes."""
