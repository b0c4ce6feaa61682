"""The client for a DataHub server (GMS): its address, credentials and API."""
