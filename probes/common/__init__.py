"""What the subjects share: the interface of an accelerator vendor, and helpers. Nothing here is a probe."""
