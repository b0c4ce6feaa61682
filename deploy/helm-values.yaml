# Values for Dagster's own Helm chart: each run gets a pod. See docs/reference/deployment.md.
dagster-user-deployments:
  deployments:
    - name: metadata-assets
      image:
        repository: registry.example.com/metadata-assets
        tag: "0.1.0"
        pullPolicy: IfNotPresent
      codeServerArgs: [--module-name, metadata_assets.definitions]
      port: 3030
      env:
        # For a Helm release named dagster.
        METADATA_ASSETS_UI_URL: http://dagster-dagster-webserver
      # METADATA_ASSETS_STATE_URL, and the variables that the recipes name.
      envSecrets:
        - name: metadata-assets
      includeConfigInLaunchedRuns:
        enabled: true

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      resources:
        requests: {cpu: "1", memory: 512Mi}
        limits: {memory: 1Gi}

postgresql:
  # SQLAlchemy 2.1 would otherwise look for psycopg 3, which Dagster does not install.
  postgresqlScheme: postgresql+psycopg2

dagsterDaemon:
  runMonitoring:
    enabled: true
  runRetries:
    enabled: true
    maxRetries: 2
    retryOnAssetOrOpFailure: false

concurrency:
  enabled: true
  runs:
    maxConcurrentRuns: 8
  pools:
    defaultLimit: 4
    granularity: run

telemetry:
  enabled: false
