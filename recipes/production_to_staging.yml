# Copies production's metadata under the environment STG, and tags it. See docs/guides/transformers.md.
source:
  type: datahub
  config:
    database_connection:
      scheme: ${SOURCE_DB_SCHEME:-mysql+pymysql}
      host_port: ${SOURCE_DB_HOST_PORT}
      username: ${SOURCE_DB_USERNAME}
      password: ${SOURCE_DB_PASSWORD}
      database: ${SOURCE_DB_NAME:-datahub}

transformers:
  - type: rewrite_urns
    config:
      env: {PROD: STG}
  - type: simple_add_dataset_tags
    config:
      tag_urns: ["urn:li:tag:CopiedFromProduction"]

sink:
  type: datahub-rest
  config:
    server: ${STAGING_GMS_URL}
    token: ${STAGING_GMS_TOKEN:-}
