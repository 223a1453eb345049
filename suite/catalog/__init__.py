"""What is known of the libraries, knobs, tasks, recipes and steps without importing PyTorch."""
