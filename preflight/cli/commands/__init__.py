"""The subcommands, one per module. A module is imported only when its command is used.

A module's docstring is the command's help. It defines `add_arguments(parser)`, and `run(options)`, which returns the
text for stdout and the exit code. A command that installs its own signal handlers sets `HANDLES_SIGNALS`.
"""
