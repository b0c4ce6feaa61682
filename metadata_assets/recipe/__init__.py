"""Recipes: the files that `datahub ingest` reads, loaded unchanged."""
