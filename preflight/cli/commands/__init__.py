"""The commands other than the default one. Each module here is one, and is imported only when it is used.

Its docstring is its help. It has `add_arguments(parser)`, and `run(options)`, which returns the text for stdout and
the exit code. A server sets `HANDLES_SIGNALS`.
"""
