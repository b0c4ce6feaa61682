# A Dagster instance that several machines share. Put it in each machine's DAGSTER_HOME.
storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL  # postgresql+psycopg2://user:password@host/database

concurrency:
  runs:
    max_concurrent_runs: 8
  pools:
    # Backfill runs of one pipeline that may go side by side.
    default_limit: 4
    granularity: run

run_monitoring:
  enabled: true

# A run whose worker died starts again, and goes on from its checkpoint.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

telemetry:
  enabled: false
