"""Clients for the servers that sources, sinks and verification share."""
