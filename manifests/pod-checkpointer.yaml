# For kubeadm's layout with containerd. Set the image, or import the default one on each master.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pod-checkpointer
  namespace: kube-system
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
      # It reads the API with the kubelet's own credential.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Whatever its value: kubeadm leaves it empty, and k3s sets it to "true".
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: node-role.kubernetes.io/control-plane
                    operator: Exists
      tolerations:
        - operator: Exists
      containers:
        - name: pod-checkpointer
          image: localhost/pod-checkpointer:0.1.0
          imagePullPolicy: IfNotPresent
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              port: 10271
              path: /readyz
            periodSeconds: 10
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # To give saved files their pod's owners and setgid bit, and to read them back.
              add: [CHOWN, DAC_OVERRIDE, FSETID]
            seccompProfile:
              type: RuntimeDefault
            # The default type may not write the manifest folder or reach the runtime.
            seLinuxOptions:
              type: spc_t
          # Each path is the same as on the host, because the manifests that it writes name them.
          volumeMounts:
            - name: kubernetes
              mountPath: /etc/kubernetes
              readOnly: true
            - name: manifests
              mountPath: /etc/kubernetes/manifests
            - name: checkpoints
              mountPath: /etc/kubernetes/checkpoints
            - name: kubelet-pki
              mountPath: /var/lib/kubelet/pki
              readOnly: true
            - name: runtime
              mountPath: /run/containerd
              readOnly: true
              # Or this pod would keep the file systems of dead containers mounted.
              mountPropagation: HostToContainer
            - name: lock
              mountPath: /var/run/lock
      # Folders, not files: the kubeconfig, the certificate and the socket all get replaced.
      volumes:
        - name: kubernetes
          hostPath:
            path: /etc/kubernetes
        - name: manifests
          hostPath:
            path: /etc/kubernetes/manifests
            type: DirectoryOrCreate
        - name: checkpoints
          hostPath:
            path: /etc/kubernetes/checkpoints
            type: DirectoryOrCreate
        - name: kubelet-pki
          hostPath:
            path: /var/lib/kubelet/pki
        - name: runtime
          hostPath:
            path: /run/containerd
        - name: lock
          hostPath:
            path: /run/lock
