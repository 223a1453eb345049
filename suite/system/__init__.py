"""The machine and its processes, the cache, and guards against telemetry and leaked keys."""
