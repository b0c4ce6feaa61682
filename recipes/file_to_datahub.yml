# Loads a metadata file, or a folder of them. See docs/guides/files.md.
source:
  type: file
  config:
    path: ${METADATA_PATH}

sink:
  type: datahub-rest
  config:
    server: ${DATAHUB_GMS_URL}
    token: ${DATAHUB_GMS_TOKEN:-}
