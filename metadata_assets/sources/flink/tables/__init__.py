"""Ties a job's sources and sinks to tables, and the tables to datasets."""
