"""The groups of routes that a client has as attributes."""
