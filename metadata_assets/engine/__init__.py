"""What an operator does besides a run: check, dry run and the state commands."""
