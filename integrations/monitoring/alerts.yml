groups:
  - name: preflight
    rules:
      - alert: PreflightNodeFault
        expr: preflight_finding{severity="fail", scope="node"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.id }} on {{ $labels.instance }}: {{ $labels.subject }}"
      - alert: PreflightWarning
        expr: preflight_finding{severity="warn"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.id }} on {{ $labels.instance }}: {{ $labels.subject }}"
      - alert: PreflightCannotTell
        expr: preflight_verdict{verdict="unknown"} == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "preflight cannot check {{ $labels.instance }}; its driver may be hung"
      # node_exporter keeps serving the last file, so without this alert a dead cron job would look healthy.
      - alert: PreflightStopped
        expr: time() - preflight_last_run_timestamp_seconds > 20 * 60
        labels: {severity: warning}
        annotations:
          summary: "preflight has not run on {{ $labels.instance }} for 20 minutes"
      - alert: PreflightVanished
        expr: present_over_time(preflight_last_run_timestamp_seconds[1d]) unless preflight_last_run_timestamp_seconds
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "preflight's metrics are gone from {{ $labels.instance }}"
