"""Reads what a target holds, and compares it with the records that were meant for it."""
