"""Exercises: work that proves, on the job's own stack, what counting devices cannot."""
