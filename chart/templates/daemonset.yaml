{{- $paths := .Values.paths }}
{{- $account := .Values.serviceAccount }}
{{- $kubeletPki := ternary "" $paths.kubeletPki $account.create }}
{{- $runtime := .Values.runtime.socket | trimPrefix "unix://" | dir -}}
# The name is fixed: a node has one lock, and `pivot` looks for it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pod-checkpointer
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: pod-checkpointer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pod-checkpointer
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pod-checkpointer
      annotations:
        checkpointer.alpha.coreos.com/checkpoint: "true"
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      {{- if $account.create }}
      serviceAccountName: {{ quote $account.name }}
      {{- end }}
      enableServiceLinks: false
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- else }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: node-role.kubernetes.io/control-plane
                    operator: Exists
      {{- end }}
      tolerations:
        - operator: Exists
      containers:
        - name: pod-checkpointer
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: IfNotPresent
          {{- with include "pod-checkpointer.args" . | fromYamlArray }}
          args: {{- toYaml . | nindent 12 }}
          {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          {{- if .Values.podMonitor.enabled }}
          ports:
            - {name: metrics, containerPort: 10271}
          {{- end }}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 10271, path: /readyz}
            periodSeconds: 10
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FSETID]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: kubernetes, mountPath: {{ quote $paths.kubernetes }}, readOnly: true}
            - {name: manifests, mountPath: {{ quote $paths.manifests }}}
            - {name: checkpoints, mountPath: {{ quote $paths.checkpoints }}}
            {{- with $kubeletPki }}
            - {name: kubelet-pki, mountPath: {{ quote . }}, readOnly: true}
            {{- end }}
            - {name: runtime, mountPath: {{ quote $runtime }}, readOnly: true, mountPropagation: HostToContainer}
            - {name: lock, mountPath: /var/run/lock}
            {{- if $account.create }}
            - {name: identity, mountPath: /etc/pod-checkpointer, readOnly: true}
            {{- end }}
      volumes:
        - name: kubernetes
          hostPath: {path: {{ quote $paths.kubernetes }}}
        - name: manifests
          hostPath: {path: {{ quote $paths.manifests }}, type: DirectoryOrCreate}
        - name: checkpoints
          hostPath: {path: {{ quote $paths.checkpoints }}, type: DirectoryOrCreate}
        {{- with $kubeletPki }}
        - name: kubelet-pki
          hostPath: {path: {{ quote . }}}
        {{- end }}
        - name: runtime
          hostPath: {path: {{ quote $runtime }}}
        - name: lock
          hostPath: {path: /run/lock}
        {{- if $account.create }}
        - name: identity
          projected:
            sources:
              - configMap: {name: {{ quote $account.name }}}
              - secret: {name: {{ quote $account.name }}}
        {{- end }}
