"""What pipelines remember between runs: in SQLite, or in Postgres for several machines."""
