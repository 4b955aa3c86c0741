"""The data that every other layer shares: the report, requirements, values and errors."""
