"""Proves a copy complete, by reading the target back."""
