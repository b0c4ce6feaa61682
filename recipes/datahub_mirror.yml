# Keeps one DataHub equal to another, deletions included. docs/guides/migration.md has the runbook.
pipeline_name: datahub_mirror

source:
  type: datahub
  config:
    mirror: true
    database_connection:
      sqlalchemy_uri: ${SOURCE_DB_URL}
    kafka_connection:
      bootstrap: ${SOURCE_KAFKA_HOST_PORT}
      schema_registry_url: ${SOURCE_SCHEMA_REGISTRY_URL}

sink:
  type: datahub-rest
  config:
    server: ${DATAHUB_GMS_URL}
    token: ${DATAHUB_GMS_TOKEN:-}
