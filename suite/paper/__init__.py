"""The published study: its plan, its run and its report."""
