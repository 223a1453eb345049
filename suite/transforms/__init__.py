"""Decodes, crops, flips and normalises images, on the CPU and on the device."""
