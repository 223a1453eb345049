"""Deals with the machine, its processes and files, the cache folder, and guards against telemetry and leaked keys."""
