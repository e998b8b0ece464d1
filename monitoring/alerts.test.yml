# Run with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a healthy pool
    interval: 1m
    input_series:
      - { series: 'millpond_max_connections{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_acquire_duration_seconds_count{instance="a",pool="p"}', values: 0+6000x40 }
      - { series: 'millpond_timeouts_total{instance="a",pool="p"}', values: 0+1x40 }
      - { series: 'millpond_refused_total{instance="a",pool="p"}', values: 0+0x40 }
      - { series: 'millpond_cancelled_total{instance="a",pool="p"}', values: 0+10x40 }
      - { series: 'millpond_wait_seconds_total{instance="a",pool="p"}', values: 0+5x40 }
      - { series: 'millpond_held_seconds_total{instance="a",pool="p"}', values: 0+300x40 }
      - { series: 'millpond_sql_seconds_total{instance="a",pool="p"}', values: 0+250x40 }
      - { series: 'millpond_suspected_leaks{instance="a",pool="p",site="src/report.rs:17"}', values: 0+0x40 }
      - { series: 'millpond_connects_total{instance="a",pool="p"}', values: 0+2x40 }
      - { series: 'millpond_connect_failures_total{instance="a",pool="p"}', values: 0+1x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples: []

  - name: a pool that nobody uses
    interval: 1m
    input_series:
      - { series: 'millpond_max_connections{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_acquire_duration_seconds_count{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_timeouts_total{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_refused_total{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_cancelled_total{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_wait_seconds_total{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_held_seconds_total{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_sql_seconds_total{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_connects_total{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_connect_failures_total{instance="a",pool="p"}', values: 10+0x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples: []

  - name: a full pool that runs SQL
    interval: 1m
    input_series:
      - { series: 'millpond_max_connections{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_acquire_duration_seconds_count{instance="a",pool="p"}', values: 0+6000x40 }
      - { series: 'millpond_timeouts_total{instance="a",pool="p"}', values: 0+1x40 }
      - { series: 'millpond_refused_total{instance="a",pool="p"}', values: 0+0x40 }
      - { series: 'millpond_cancelled_total{instance="a",pool="p"}', values: 0+10x40 }
      - { series: 'millpond_wait_seconds_total{instance="a",pool="p"}', values: 0+5x40 }
      - { series: 'millpond_held_seconds_total{instance="a",pool="p"}', values: 0+590x40 }
      - { series: 'millpond_sql_seconds_total{instance="a",pool="p"}', values: 0+550x40 }
      - { series: 'millpond_connects_total{instance="a",pool="p"}', values: 0+2x40 }
      - { series: 'millpond_connect_failures_total{instance="a",pool="p"}', values: 0+1x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples: []

  - name: a pool that cannot connect
    interval: 1m
    input_series:
      - { series: 'millpond_connect_failures_total{instance="a",pool="p"}', values: 0+30x40 }
      - { series: 'millpond_connects_total{instance="a",pool="p"}', values: 10+0x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="MillpondCannotConnect",alertstate="firing",instance="a",pool="p",severity="critical"}'
            value: 1

  - name: a pool that is failing acquires
    interval: 1m
    input_series:
      - { series: 'millpond_timeouts_total{instance="a",pool="p"}', values: 0+40x40 }
      - { series: 'millpond_refused_total{instance="a",pool="p"}', values: 0+40x40 }
      - { series: 'millpond_acquire_duration_seconds_count{instance="a",pool="p"}', values: 0+6000x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="MillpondAcquiresFailing",alertstate="firing",instance="a",pool="p",severity="critical"}'
            value: 1

  - name: a pool that has callers giving up
    interval: 1m
    input_series:
      - { series: 'millpond_cancelled_total{instance="a",pool="p"}', values: 0+600x40 }
      - { series: 'millpond_acquire_duration_seconds_count{instance="a",pool="p"}', values: 0+6000x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="MillpondCallersGivingUp",alertstate="firing",instance="a",pool="p",severity="warning"}'
            value: 1

  - name: a pool that keeps callers waiting
    interval: 1m
    input_series:
      - { series: 'millpond_wait_seconds_total{instance="a",pool="p"}', values: 0+100x40 }
      - { series: 'millpond_held_seconds_total{instance="a",pool="p"}', values: 0+300x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="MillpondSaturated",alertstate="firing",instance="a",pool="p",severity="warning"}'
            value: 1

  - name: a pool that is full of connections that run no SQL
    interval: 1m
    input_series:
      - { series: 'millpond_held_seconds_total{instance="a",pool="p"}', values: 0+590x40 }
      - { series: 'millpond_max_connections{instance="a",pool="p"}', values: 10+0x40 }
      - { series: 'millpond_sql_seconds_total{instance="a",pool="p"}', values: 0+30x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="MillpondHeldIdle",alertstate="firing",instance="a",pool="p",severity="warning"}'
            value: 1

  - name: a pool that has lost one connection
    interval: 1m
    input_series:
      - { series: 'millpond_suspected_leaks{instance="a",pool="p",site="src/checkout.rs:88"}', values: 1+0x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="MillpondSuspectedLeak",alertstate="firing",instance="a",pool="p",severity="warning",site="src/checkout.rs:88"}'
            value: 1

  - name: a pool that keeps replacing its connections
    interval: 1m
    input_series:
      - { series: 'millpond_connects_total{instance="a",pool="p"}', values: 0+60x40 }
      - { series: 'millpond_max_connections{instance="a",pool="p"}', values: 10+0x40 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="MillpondChurn",alertstate="firing",instance="a",pool="p",severity="warning"}'
            value: 1
