"""Holds nothing but the sitecustomize, as this folder goes first on the path of the script."""
