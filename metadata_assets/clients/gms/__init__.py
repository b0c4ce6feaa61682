"""Talking to a DataHub server (GMS): its address, credentials and API."""
