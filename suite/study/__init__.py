"""The commands that measure: what each one runs, in which order, and what it concludes."""
