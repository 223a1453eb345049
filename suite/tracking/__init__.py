"""Stores studies as MLflow runs. No other package imports MLflow, and this one does so late, as it takes seconds."""
