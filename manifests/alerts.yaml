# Prometheus rules, for `rule_files` or the `spec` of a PrometheusRule. docs/status.md explains each.
groups:
  - name: pod-checkpointer
    rules:
      # Any other alert needs a daemon that is alive to raise it.
      - alert: PodCheckpointerDown
        expr: |
          (up == 0 and on (job, instance) last_over_time(pod_checkpointer_build_info[7d]))
          or absent(pod_checkpointer_build_info)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A checkpointer cannot be scraped, so its node may not survive a reboot.
          description: Run `pod-checkpointer status` on the node.

      - alert: PodCheckpointerNotWorking
        expr: pod_checkpointer_ready == 0 or pod_checkpointer_leader == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The checkpointer at {{ $labels.instance }} is not ready, or cannot get its lock.
          description: Its /readyz and its log say why.

      - alert: PodCheckpointsUnsafe
        expr: pod_checkpointer_unsafe_reasons > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is not safe to reboot: {{ $labels.reason }}."
          description: Run `pod-checkpointer status` on the node, which says what to do.

      - alert: PodCheckpointStandingIn
        expr: pod_checkpointer_workload_served_by{by="checkpoint"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A checkpoint runs {{ $labels.workload }} in place of its parent.
          description: Fix the parent, or undo its rollout.

      - alert: PodCheckpointError
        expr: pod_checkpointer_workload_error{reason!="Paused"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.workload }} has the error {{ $labels.reason }}."
          description: Run `pod-checkpointer status` on the node, which says what to do.

      - alert: PodCheckpointCertificateExpiring
        expr: pod_checkpointer_certificate_expiry_timestamp_seconds - time() < 30 * 24 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A certificate of {{ $labels.workload }} has under 30 days left.
          description: Renew it while the API still answers.
