"""Lists the libraries, knobs, tasks, recipes and steps, with what is known of them without importing PyTorch."""
