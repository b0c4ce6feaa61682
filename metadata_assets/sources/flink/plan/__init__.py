"""Reads the text of a job's plan into a graph of operators."""
