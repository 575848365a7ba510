#!/bin/bash
# Makes a Debian system in a folder. It runs in namespaces of its own, so that no package's script
# can reach this machine's init or leave a mount.
set -euo pipefail
root=$1 mirror=$2 left_to_install=("${@:3}")

debootstrap --variant=minbase trixie "$root" "$mirror"
mount -t proc -o ro none "$root/proc"
install /dev/stdin "$root/usr/sbin/policy-rc.d" <<<$'#!/bin/sh\nexit 101'

apt_install() {
  DEBIAN_FRONTEND=noninteractive chroot "$root" apt-get install -qq --no-install-recommends "$@"
}
# The guest has no network, so what it will install waits in apt's cache.
apt_install --download-only "${left_to_install[@]}"
apt_install apparmor containerd containernetworking-plugins dbus iproute2 iptables kmod libpam-systemd \
  linux-image-cloud-amd64 openssh-server procps systemd-resolved systemd-sysv udev
# The guest runs in this QEMU. With two emulated processors, Debian 12's can crash a kernel that patches itself.
apt_install qemu-system-x86
# Where its devices are mounted.
touch "$root/disk" "$root/dev/kvm"
rm "$root/usr/sbin/policy-rc.d"

cd "$root"
echo master >etc/hostname
printf '%s\n' '127.0.0.1 localhost' '10.0.2.15 master' >etc/hosts
echo '/dev/vda / ext4 defaults 0 1' >etc/fstab
cat >etc/systemd/network/10-qemu.network <<END
[Match]
Driver=virtio_net
[Network]
Address=10.0.2.15/24
Gateway=10.0.2.2
END
chroot . systemctl enable systemd-networkd
