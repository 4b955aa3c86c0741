"""The publish step: formats a report, and prints, writes or posts it. It sees only the report and the settings."""
