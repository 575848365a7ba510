# For a k3s server. Its control plane is part of the k3s process, so only other pods are protected.
paths:
  kubernetes: /var/lib/rancher/k3s/agent
  manifests: /var/lib/rancher/k3s/agent/pod-manifests
  kubeletPki: ""
  kubeconfig: /var/lib/rancher/k3s/agent/kubelet.kubeconfig
runtime:
  socket: /run/k3s/containerd/containerd.sock
