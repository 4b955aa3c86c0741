"""The machine, without its accelerators and its network."""
