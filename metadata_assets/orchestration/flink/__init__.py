"""What Flink adds to Dagster: its sensors, and its jobs in the lineage view."""
