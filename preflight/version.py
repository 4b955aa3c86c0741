"""The version of preflight."""

__version__ = "0.1.0"
