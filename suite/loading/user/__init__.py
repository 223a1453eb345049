"""The user's own Dataset, DataLoader or DataModule, given back with nothing changed but its speed."""
