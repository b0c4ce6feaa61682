# Copies a DataHub instance, database and timeseries topic, to another instance's proposal topic.
source:
  type: datahub
  config:
    database_connection:
      scheme: mysql+pymysql
      host_port: ${SOURCE_DB_HOST_PORT}
      username: ${SOURCE_DB_USERNAME}
      password: ${SOURCE_DB_PASSWORD}
      database: datahub
    kafka_connection:
      bootstrap: ${SOURCE_KAFKA_BOOTSTRAP}
      schema_registry_url: ${SOURCE_SCHEMA_REGISTRY_URL}

sink:
  type: datahub-kafka
  config:
    connection:
      bootstrap: ${KAFKA_BOOTSTRAP_SERVER}
      schema_registry_url: ${KAFKA_SCHEMAREGISTRY_URL}
    # Takes what the topic cannot: definitions, deletions and oversized aspects.
    rest_fallback:
      server: ${DATAHUB_GMS_URL}
      token: ${DATAHUB_GMS_TOKEN:-}
