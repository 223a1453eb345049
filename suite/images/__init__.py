"""Image data: how it is laid out, converted, loaded by each library, and studied."""
