#!/bin/bash
# Makes the guest a master, as Kubernetes' guide to kubeadm says to. Only the images are unusual:
# they wait in /root/images, and there is none of CoreDNS.
set -euo pipefail
: "${VERSION?}" "${ETCD_TAG?}" "${PAUSE?}"

cat >kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $VERSION
imageRepository: localhost
etcd: {local: {imageTag: $ETCD_TAG}}
END
sandbox_image=$(kubeadm config images list --config kubeadm.yaml | grep pause)

echo 'net.ipv4.ip_forward = 1' >/etc/sysctl.d/kubernetes.conf
sysctl --quiet --system

cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$sandbox_image"
cni = { bin_dir = "/usr/lib/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
END
systemctl restart containerd
for archive in /root/images/*; do
  ctr -n k8s.io images import "$archive"
done
ctr -n k8s.io images tag "$PAUSE" "$sandbox_image"

cat >/etc/systemd/system/kubelet.service <<'END'
[Unit]
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
END
systemctl enable --now kubelet

kubeadm init --config kubeadm.yaml --skip-phases addon/coredns
install -D /etc/kubernetes/admin.conf ~/.kube/config
kubectl config set-context --current --namespace kube-system
kubectl taint node master node-role.kubernetes.io/control-plane-
