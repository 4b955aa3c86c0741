"""Child processes, signals and the standard streams. It knows nothing of probes or reports."""
