"""Which settings to measure next, and which of them won. The only importer of Optuna."""
