"""The clients of Kubernetes, YARN, the JobManager and the SQL Gateway."""
