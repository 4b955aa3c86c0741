"""The server that a fleet posts to. It needs the extra `collector`, and the gate never imports it."""
