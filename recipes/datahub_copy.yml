# Copies one DataHub's versioned aspects to another, and follows it.
pipeline_name: datahub_copy

source:
  type: datahub
  config:
    database_connection:
      scheme: ${SOURCE_DB_SCHEME:-mysql+pymysql}
      host_port: ${SOURCE_DB_HOST_PORT}
      username: ${SOURCE_DB_USERNAME}
      password: ${SOURCE_DB_PASSWORD}
      database: ${SOURCE_DB_NAME:-datahub}

sink:
  type: datahub-rest
  config:
    server: ${DATAHUB_GMS_URL}
    token: ${DATAHUB_GMS_TOKEN:-}
