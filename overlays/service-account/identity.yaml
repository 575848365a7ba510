apiVersion: v1
kind: ServiceAccount
metadata:
  name: pod-checkpointer
  namespace: kube-system
---
# The static copy needs a token that outlives the DaemonSet's pod.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: pod-checkpointer
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: pod-checkpointer
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pod-checkpointer
  namespace: kube-system
data:
  # Checkpoints get this server as KUBERNETES_SERVICE_HOST. If any of them relies on that, put the
  # server from the kubelet's kubeconfig here, and remove tls-server-name. Never use a Service address.
  kubeconfig: |
    apiVersion: v1
    kind: Config
    clusters:
      - name: local
        cluster:
          server: https://127.0.0.1:6443
          tls-server-name: kubernetes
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
