"""The server that nodes post their reports to. It needs the `collector` extra, and a normal run never imports it."""
