"""What a study measures: image files, or an object of the user's."""
