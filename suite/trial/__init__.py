"""What runs in the measured process. It needs PyTorch, Lightning and one library: no MLflow, no Optuna."""
