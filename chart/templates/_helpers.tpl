{{/* The daemon's flags, as a YAML list. One that would only repeat a default is left out. */}}
{{- define "pod-checkpointer.args" -}}
{{- $kubeconfig := ternary "/etc/pod-checkpointer/kubeconfig" .Values.paths.kubeconfig .Values.serviceAccount.create }}
{{- $socket := trimPrefix "unix://" .Values.runtime.socket }}
{{- $args := list }}
{{- range list
  (list "kubeconfig" $kubeconfig "")
  (list "namespaces" (join "," .Values.namespaces) "")
  (list "trial-period" .Values.timers.trialPeriod "")
  (list "handover-timeout" .Values.timers.handoverTimeout "")
  (list "checkpoint-grace-period" .Values.timers.gracePeriod "")
  (list "pod-manifest-path" .Values.paths.manifests "/etc/kubernetes/manifests")
  (list "checkpoint-path" .Values.paths.checkpoints "/etc/kubernetes/checkpoints")
  (list "container-runtime-endpoint" $socket "/run/containerd/containerd.sock")
  (list "listen-address" (ternary "0.0.0.0:10271" "" .Values.podMonitor.enabled) "")
}}
{{- if and (index . 1) (ne (index . 1) (index . 2)) }}
{{- $args = append $args (printf "--%s=%s" (index . 0) (index . 1)) }}
{{- end }}
{{- end }}
{{- toYaml (concat $args .Values.extraArgs | default list) }}
{{- end }}

{{/* The static copy needs its identity to uninstall itself, after Helm has finished. */}}
{{- define "pod-checkpointer.keep" -}}
helm.sh/resource-policy: keep
{{- end }}
