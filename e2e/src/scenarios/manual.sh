#!/bin/bash
# What a master has for the manual's commands, and a node of the harness does not.
own=/var/lib/e2e
export BACKUPS=$own/backups
mkdir -p "$BACKUPS"

# A node has no systemd, and the machine's is not its business.
systemctl() {
  if [ "$1" != start ]; then
    touch "$own/$2.stopped"
    while [ -e "/run/$2.pid" ]; do
      kill "$(cat "/run/$2.pid")" || true
      sleep 0.1
    done 2>/dev/null
  fi
  [ "$1" = stop ] || rm -f "$own/$2.stopped"
}

# It must not find the machine's systemctl either. Its preflight checks are about the machine.
# With no configuration, it would ask the internet for a version.
kubeadm() {
  local flags=()
  case $1 in
    init) flags=(--config "$own/kubeadm.yaml") ;;
    join) flags=(--skip-phases preflight --node-name "$NODE" --cri-socket unix:///run/containerd/containerd.sock) ;;
    reset) systemctl stop kubelet && flags=(--ignore-preflight-errors all) ;;
    upgrade) flags=(--ignore-preflight-errors all) ;;
  esac
  mkdir -p $own/tools
  ln -sf "$(command -v cp)" $own/tools
  PATH=$own/kubernetes:$own/tools command kubeadm "$@" "${flags[@]}"
  [ "$1" != reset ] || systemctl start kubelet
}
