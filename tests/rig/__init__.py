"""Staged machines, stand-ins for hardware, and the real components that tests use."""
