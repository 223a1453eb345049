"""A running study, and the parts with which it makes one trial after another."""
