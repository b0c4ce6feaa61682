"""Runs pipelines. `run.Run` is the one way in, for the command line, Dagster and `follow`.

A run's steps (`steps.py`) are made from three packages: `delivery` takes records to the target,
`verify` compares the target with the source, and `changes` plans and undoes.
"""
