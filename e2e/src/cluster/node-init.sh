#!/bin/bash
# PID 1 of a node, in namespaces of its own. Killing it ends every process of the node at once.
set -eu
name=$1 address=$2 gateway=$3 memory=$4 logs=$5
own=/var/lib/e2e

# Nothing may take the hostname for the node's name.
hostname "host-of-$name"
ip -batch - <<EOF
link set lo up
address add $address/24 dev eth0
link set eth0 up
route add default via $gateway
EOF

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  umount --lazy /sys/fs/cgroup
  mount -t cgroup2 none /sys/fs/cgroup
  # Only a cgroup with no processes of its own can share out controllers.
  mkdir /sys/fs/cgroup/init
  echo $$ >/sys/fs/cgroup/init/cgroup.procs
  sed -E 's/[^ ]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
else
  mount -t tmpfs none /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [ -n "$controllers" ] || continue
    options=${controllers/#name=/none,name=}
    mount --mkdir -t cgroup -o "$options" none "/sys/fs/cgroup/${controllers#name=}"
  done </proc/self/cgroup
fi

mount --mkdir --bind "$memory/$name/etc/kubernetes" /etc/kubernetes
mount --bind "$memory/$name/var/lib" /var/lib
mount --bind "$logs" /var/log
mount -t tmpfs none /run
mkdir /run/lock
# The machine's name server is out of reach. This one refuses at once.
echo "nameserver 127.0.0.1" >/run/resolv.conf
# With systemd-resolved or NetworkManager, the file is a link into the /run that is now hidden.
resolv_conf=$(realpath --canonicalize-missing /etc/resolv.conf)
[[ $resolv_conf != /run/* ]] || install -D /dev/null "$resolv_conf"
mount --bind /run/resolv.conf "$resolv_conf"
# Another node's disk, if held here, would stay dead after that node's power cut.
umount --lazy "$memory"

# The kubelet insists on these values, which are the whole machine's: show it copies.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=/proc/sys/${setting%=*} copy=/run/${setting##*/}
  if [ -e "$file" ]; then
    echo "${setting#*=}" >"$copy"
    mount --bind "$copy" "$file"
  fi
done
touch /run/kmsg
mount --bind /run/kmsg /dev/kmsg
mount --make-rshared /

# systemd starts the services in /, which here is the machine's. The harness checks this folder instead.
if [ ! -e $own/root ]; then
  install -D /dev/null $own/root/bin
fi
cd $own/root

supervise() {
  while true; do
    if [ ! -e "$own/$1.stopped" ]; then
      "start_$1" >>"/var/log/$1.log" 2>&1 &
      echo $! >"/run/$1.pid"
      wait $! || true
      rm "/run/$1.pid"
    fi
    sleep 0.2
  done
}

start_containerd() {
  exec containerd --config $own/containerd.toml
}

# As kubeadm's unit for systemd starts it.
start_kubelet() {
  local written=/var/lib/kubelet flags
  until [ -e $written/kubeadm-flags.env ] && [ -e $written/config.yaml ]; do sleep 0.2; done
  read -ra flags < <(cut -d'"' -f2 $written/kubeadm-flags.env)
  exec kubelet --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf \
    --kubeconfig /etc/kubernetes/kubelet.conf --config $written/config.yaml "${flags[@]}" --v 2
}

supervise containerd &
until [ -S /run/containerd/containerd.sock ] || [ -e $own/containerd.stopped ]; do sleep 0.02; done
supervise kubelet &
wait
