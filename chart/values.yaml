# As they stand, these give manifests/pod-checkpointer.yaml: kubeadm's layout, with containerd.

image:
  repository: localhost/pod-checkpointer
  # The chart's appVersion, if empty.
  tag: ""

# Go's durations, such as 90s. Each is a minute if empty.
timers:
  # How long a revision must serve to be proven.
  trialPeriod: ""
  # How long a pod may take to serve before its revision has failed.
  handoverTimeout: ""
  # How long the API must answer with a checkpoint stopped before it is erased.
  gracePeriod: ""

# Where the annotation counts: kube-system and the release's namespace, if empty.
namespaces: []

# On the host. Each is mounted at the same path, because the manifests that it writes name them.
paths:
  # Holds the kubelet's kubeconfig, and the certificates whose dates status checks.
  kubernetes: /etc/kubernetes
  # The kubelet's staticPodPath.
  manifests: /etc/kubernetes/manifests
  # The store.
  checkpoints: /etc/kubernetes/checkpoints
  # Holds the kubelet's client certificate. Not mounted if empty.
  kubeletPki: /var/lib/kubelet/pki
  # The kubelet's kubeconfig, inside one of these folders. The first usual one, if empty.
  kubeconfig: ""

runtime:
  # CRI-O's is /run/crio/crio.sock.
  socket: /run/containerd/containerd.sock

# If empty, the nodes that have the label node-role.kubernetes.io/control-plane, with any value.
nodeSelector: {}

# An identity in place of the kubelet's credential. It can read every Secret in `namespaces`.
serviceAccount:
  create: false
  name: pod-checkpointer
  # It must answer without kube-proxy or cluster DNS. Checkpoints get it as KUBERNETES_SERVICE_HOST.
  server: https://127.0.0.1:6443

# For the Prometheus Operator. The metrics are then on every IPv4 address of the node, unauthenticated.
podMonitor:
  enabled: false
  # Also a PrometheusRule, with the alerts.
  alerts: true
  # On both, for the operator's selectors.
  labels: {}

resources:
  requests:
    cpu: 10m
    memory: 32Mi

# More of the daemon's flags, such as --log-format=json.
extraArgs: []
