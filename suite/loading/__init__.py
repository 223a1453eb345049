"""What adapters stand on: the DataModule, knobs, image data and the user's data."""
