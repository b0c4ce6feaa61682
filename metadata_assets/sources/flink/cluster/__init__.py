"""The clients of the JobManager and of the SQL Gateway."""
