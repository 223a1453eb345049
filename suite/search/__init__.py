"""Chooses which settings to measure next, and which of them won. No other package imports Optuna."""
