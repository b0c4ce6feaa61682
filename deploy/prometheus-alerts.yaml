# Example rules for the metrics of `metadata-assets status --prometheus`.
# See docs/guides/monitoring.md.
groups:
  - name: metadata-assets
    rules:
      - alert: MetadataPipelineNeedsAttention
        expr: metadata_assets_needs_attention == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} needs attention. `metadata-assets status` says why."

      - alert: MetadataPipelineFarBehind
        expr: metadata_assets_lag_seconds > 6 * 3600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind its source."

      - alert: MetadataDeadLettersGrowing
        expr: delta(metadata_assets_dead_letters[1h]) > 100
        labels: {severity: critical}
        annotations:
          summary: "The target of {{ $labels.pipeline }} refuses more and more records."

      - alert: MetadataProofIsOld
        expr: time() - metadata_assets_last_proof_timestamp_seconds > 8 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has not been verified for over a week."

      - alert: MetadataStatusMissing
        expr: absent(metadata_assets_needs_attention)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "`metadata-assets status --prometheus` reports nothing."
