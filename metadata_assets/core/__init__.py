"""The code that every other package builds on: the model, config, errors and redaction."""
