"""Real processes on real MySQL and Kafka, under one fault after another."""
