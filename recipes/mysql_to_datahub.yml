# Publishes a MySQL server's databases, tables, views and procedures. See docs/guides/mysql.md.
source:
  type: mysql
  config:
    host_port: ${MYSQL_HOST_PORT}
    username: ${MYSQL_USERNAME}
    password: ${MYSQL_PASSWORD}
    profiling:
      enabled: true
      profile_table_level_only: true
      profile_table_row_count_estimate_only: true
    stateful_ingestion:
      enabled: true

sink:
  type: datahub-rest
  config:
    server: ${DATAHUB_GMS_URL}
    token: ${DATAHUB_GMS_TOKEN:-}
