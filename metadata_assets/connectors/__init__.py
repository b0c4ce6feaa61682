"""Runs acryl-datahub's code in child processes, each in an environment of its own."""
