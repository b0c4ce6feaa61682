"""Recipes as Dagster assets. Nothing else in the package imports Dagster."""
