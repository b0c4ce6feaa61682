telemetry:
  enabled: false

nux:  # Dagster's invitation to sign up.
  enabled: false

python_logs:
  # By default every event of every run would be printed where `ui` was started.
  python_log_level: INFO

concurrency:
  runs:
    max_concurrent_runs: 8
  pools:
    # Backfill runs of one pipeline that may go side by side.
    default_limit: 2
    granularity: run

run_queue:
  # By default each run of a backfill would wait up to 5 seconds after its pool has room.
  dequeue_interval_seconds: 1

run_monitoring:
  enabled: true

retention:
  schedule:
    purge_after_days: 30
  sensor:
    purge_after_days:
      skipped: 7
      success: 30
      failure: 30
