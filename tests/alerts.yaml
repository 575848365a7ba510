# promtool test rules tests/alerts.yaml
rule_files:
  - ../manifests/alerts.yaml

tests:
  - name: a healthy node, a rollout that passes and a certificate with 31 days left raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="pods", instance="n1"}', values: 1 0 0 1x60}
      - {series: 'up{job="another", instance="n1"}', values: 0x60}
      - {series: 'pod_checkpointer_build_info{job="pods", instance="n1"}', values: 1x60}
      - {series: 'pod_checkpointer_ready{instance="n1"}', values: 1 0 0 1x60}
      - {series: 'pod_checkpointer_leader{instance="n1"}', values: 0 1x60}
      - {series: 'pod_checkpointer_unsafe_reasons{instance="n1", reason="NotProven"}', values: 1x5 stale}
      - {series: 'pod_checkpointer_workload_served_by{workload="w", by="checkpoint"}', values: 1x5 stale}
      - {series: 'pod_checkpointer_workload_served_by{workload="w", by="parent"}', values: 1x60}
      - {series: 'pod_checkpointer_workload_error{workload="w", reason="Paused"}', values: 1x60}
      - {series: 'pod_checkpointer_certificate_expiry_timestamp_seconds{workload="w"}', values: 2678400x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: each fault that lasts raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="pods", instance="n3"}', values: 1 0x20}
      - {series: 'pod_checkpointer_build_info{job="pods", instance="n3"}', values: 1 stale}
      - {series: 'pod_checkpointer_build_info{instance="n1"}', values: 1x20}
      - {series: 'pod_checkpointer_ready{instance="n1"}', values: 0x20}
      - {series: 'pod_checkpointer_leader{instance="n2"}', values: 0x20}
      - {series: 'pod_checkpointer_unsafe_reasons{instance="n1", reason="TokenBound"}', values: 2x20}
      - {series: 'pod_checkpointer_workload_served_by{workload="w", by="checkpoint"}', values: 1x20}
      - {series: 'pod_checkpointer_workload_error{workload="w", reason="RevisionFailed"}', values: 1x20}
      - {series: 'pod_checkpointer_certificate_expiry_timestamp_seconds{workload="w"}', values: 2505600x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PodCheckpointerDown"}', value: 1}
          - {labels: '{alertname="PodCheckpointerNotWorking"}', value: 2}
          - {labels: '{alertname="PodCheckpointsUnsafe"}', value: 1}
          - {labels: '{alertname="PodCheckpointStandingIn"}', value: 1}
          - {labels: '{alertname="PodCheckpointError"}', value: 1}
          - {labels: '{alertname="PodCheckpointCertificateExpiring"}', value: 1}
    alert_rule_test:
      - alertname: PodCheckpointsUnsafe
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, reason: TokenBound}
            exp_annotations:
              summary: "n1 is not safe to reboot: TokenBound."
              description: Run `pod-checkpointer status` on the node, which says what to do.

  - name: silence is a fault too
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PodCheckpointerDown"}', value: 1}
