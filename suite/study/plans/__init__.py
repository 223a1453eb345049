"""Which trials each command makes, and how it divides its time."""
