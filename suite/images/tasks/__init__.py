"""Each task makes the batch that its models take: labels, boxes or masks beside the images."""
