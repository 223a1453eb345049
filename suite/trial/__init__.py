"""Measures one trial, inside its own process.

This needs PyTorch, Lightning and one library, but no MLflow or Optuna.
"""
