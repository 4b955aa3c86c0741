"""The job: its environment variables, its launcher, and its Python, which is examined from outside."""
