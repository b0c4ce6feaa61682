# Publishes a Flink cluster's jobs, runs and column lineage. See docs/guides/flink.md.
source:
  type: flink
  config:
    connection:
      rest_api_url: ${FLINK_REST_URL}
      sql_gateway_url: ${FLINK_SQL_GATEWAY_URL}
    stateful_ingestion:
      enabled: true
sink:
  type: datahub-rest
  config:
    server: ${DATAHUB_GMS_URL}
    token: ${DATAHUB_GMS_TOKEN:-}
