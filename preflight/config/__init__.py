"""The parse step: settings, the config file and the requirement language. Every usage error is raised here."""
