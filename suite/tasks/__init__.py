"""Does the work between an encoded image and the batch that a training step receives."""
