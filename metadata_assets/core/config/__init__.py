"""The base of every config model, plugin tables, and the reading of a document."""
