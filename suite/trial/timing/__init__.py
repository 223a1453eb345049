"""The timing loop, the step that it feeds, and the figures that follow."""
