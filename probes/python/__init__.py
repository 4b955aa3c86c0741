"""The job's Python, examined from outside."""
