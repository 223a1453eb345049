"""Each file recognises and reads one way in which image data is published."""
