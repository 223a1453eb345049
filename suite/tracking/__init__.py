"""Studies as MLflow runs. The only importer of MLflow, which it imports late: that takes seconds."""
