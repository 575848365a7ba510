{{- /* overlays/service-account gives the reason for each object and each rule. */}}
{{- if .Values.serviceAccount.create }}
{{- $name := quote .Values.serviceAccount.name }}
{{- $home := .Release.Namespace }}
{{- $keep := include "pod-checkpointer.keep" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $home }}
  annotations: { {{- $keep -}} }
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $name }}
  namespace: {{ $home }}
  annotations: { {{- $keep }}, kubernetes.io/service-account.name: {{ $name -}} }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $home }}
  annotations: { {{- $keep -}} }
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    clusters:
      - name: local
        cluster:
          server: {{ .Values.serviceAccount.server }}
          {{- if hasPrefix "https://127.0.0.1:" .Values.serviceAccount.server }}
          tls-server-name: kubernetes
          {{- end }}
          certificate-authority: /etc/pod-checkpointer/ca.crt
    users:
      - name: pod-checkpointer
        user:
          tokenFile: /etc/pod-checkpointer/token
    contexts:
      - name: local
        context:
          cluster: local
          user: pod-checkpointer
    current-context: local
{{- range append (.Values.namespaces | default (list "kube-system")) $home | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  annotations: { {{- $keep -}} }
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [list, watch]}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  annotations: { {{- $keep -}} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name -}} }
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $home -}} }
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  annotations: { {{- $keep -}} }
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [endpoints, services], resourceNames: [kubernetes], verbs: [get, list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [clustertrustbundles], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  annotations: { {{- $keep -}} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name -}} }
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $home -}} }
{{- end }}
