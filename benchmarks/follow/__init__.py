"""`follow` on real MySQL and Kafka, while a writer makes 200 changes a second."""
