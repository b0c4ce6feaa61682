"""The code that the Kafka source and sink share: connections, the schema registry and Avro."""
