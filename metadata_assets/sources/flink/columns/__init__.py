"""Follows columns through a job's operators."""
