"""Reads the table in which a DataHub server keeps its versioned aspects."""
