"""Defines what crosses processes or is stored, with the units, statistics and errors that go with it."""
