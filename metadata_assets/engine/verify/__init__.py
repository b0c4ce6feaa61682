"""Proves that a target has all of the source, and nothing more, and repairs it."""
