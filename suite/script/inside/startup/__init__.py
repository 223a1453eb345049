"""This folder goes first on the script's path, so that Python imports its `sitecustomize`."""
