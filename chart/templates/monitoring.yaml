{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pod-checkpointer
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml .Values.podMonitor.labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pod-checkpointer
  podMetricsEndpoints:
    - port: metrics
{{- if .Values.podMonitor.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: pod-checkpointer
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml .Values.podMonitor.labels | nindent 4 }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
