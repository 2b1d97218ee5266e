"""Reaches a server, and carries requests and replies."""
