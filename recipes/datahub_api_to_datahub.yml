# Copies a DataHub instance whose database is out of reach. Every run reads every entity.
source:
  type: datahub
  config:
    pull_from_datahub_api: true

datahub_api:
  server: ${SOURCE_GMS_URL}
  token: ${SOURCE_GMS_TOKEN:-}

sink:
  type: datahub-rest
  config:
    server: ${DATAHUB_GMS_URL}
    token: ${DATAHUB_GMS_TOKEN:-}
