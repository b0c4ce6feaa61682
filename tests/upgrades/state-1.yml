# The recipe that state-1.sqlite.xz belongs to. Its hosts are never called.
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
