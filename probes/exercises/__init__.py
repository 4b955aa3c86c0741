"""Exercises run real work on the job's own torch or MPI, to prove what counting devices cannot."""
