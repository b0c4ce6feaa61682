load_from:
  - python_module: metadata_assets.definitions
