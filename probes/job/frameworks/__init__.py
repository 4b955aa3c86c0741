"""One module for each framework. Each offers a `Framework`, and nothing else imports it."""
