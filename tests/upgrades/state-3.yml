# The recipes that state-2.sqlite.xz belongs to. Their hosts are never called.
pipeline_name: stored
source:
  type: datahub
  config:
    database_connection:
      scheme: mysql+pymysql
      host_port: db.example.com:3306
      database: datahub
    kafka_connection:
      bootstrap: kafka.example.com:9092
sink:
  type: datahub-rest
  config:
    server: http://gms.example.com:8080
---
pipeline_name: postgres_to_kafka
source:
  type: datahub
  config:
    database_connection:
      sqlalchemy_uri: postgresql://reader@db.example.com/datahub
    kafka_connection:
      bootstrap: b.example.com:9092,a.example.com:9092
sink:
  type: datahub-kafka
  config:
    connection:
      bootstrap: target.example.com:9092
---
pipeline_name: api
source:
  type: datahub
  config:
    pull_from_datahub_api: true
datahub_api:
  server: https://old.example.com/api/gms
sink:
  type: datahub-rest
  config:
    server: https://new.example.com/api/gms/
---
pipeline_name: flink
source:
  type: flink
  config:
    connection:
      rest_api_url: http://flink.example.com:8081
sink:
  type: datahub-rest
  config:
    server: http://gms.example.com:8080
---
pipeline_name: mysql
source:
  type: mysql
  config:
    host_port: db.example.com:3306
    profiling:
      enabled: true
sink:
  type: datahub-rest
  config:
    server: http://gms.example.com:8080
---
pipeline_name: file
source:
  type: file
  config:
    path: /data/metadata.json
sink:
  type: file
  config:
    filename: /data/out.json
