"""Starts commands, follows their output, and makes results of it."""
