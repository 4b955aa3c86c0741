"""All that preflight knows about machines, one subject to a module or package."""
