"""The DataModule base, the catalog of libraries, and one adapter per library."""
