# Prometheus alert rules. Each alert is about one pool on one instance.
groups:
  - name: millpond
    rules:
      - alert: MillpondCannotConnect
        expr: rate(millpond_connect_failures_total[2m]) > 0 and rate(millpond_connects_total[2m]) == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} cannot connect
          description: Check that the database is up and that the address and credentials are right. The acquire error names the cause.

      - alert: MillpondAcquiresFailing
        expr: (rate(millpond_timeouts_total[5m]) + rate(millpond_refused_total[5m])) > 0.01 * (rate(millpond_acquire_duration_seconds_count[5m]) + rate(millpond_timeouts_total[5m]) + rate(millpond_refused_total[5m]))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} is failing acquires
          description: Over 1% of acquires time out or are refused. The acquire error lists the lines that hold the connections.

      - alert: MillpondCallersGivingUp
        expr: rate(millpond_cancelled_total[5m]) > 0.05 * (rate(millpond_acquire_duration_seconds_count[5m]) + rate(millpond_cancelled_total[5m]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} has callers giving up
          description: Over 5% of acquires end with the caller dropped or past its deadline. The queue is longer than callers can wait.

      - alert: MillpondSaturated
        expr: rate(millpond_wait_seconds_total[5m]) > 0.2 * rate(millpond_held_seconds_total[5m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} keeps callers waiting
          description: Callers queue with max_size reached. Rule out slow SQL and connections held idle before raising max_size.

      - alert: MillpondHeldIdle
        expr: rate(millpond_held_seconds_total[5m]) > 0.8 * millpond_max_connections and rate(millpond_sql_seconds_total[5m]) < 0.2 * rate(millpond_held_seconds_total[5m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} is full of connections that run no SQL
          description: Look for a leaked lease, or a transaction kept open across other work. millpond_long_holds names the line.

      - alert: MillpondSuspectedLeak
        expr: millpond_suspected_leaks > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} may have a leak at {{ $labels.site }}
          description: A connection acquired on that line has gone unused past leak_threshold. Drop it sooner, or mark it long_lived().

      - alert: MillpondChurn
        expr: 60 * rate(millpond_connects_total[5m]) > millpond_max_connections
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} keeps replacing its connections
          description: The pool opens more than max_size connections a minute. millpond_closes_total says why they close.
