#!/bin/bash
# Stands in for systemd's logind on a node, on a system bus of the node's own.
set -euo pipefail

call() {
  dbus-send --system --print-reply --dest=org.freedesktop.login1 /org/freedesktop/login1 "$@"
}
manager=org.freedesktop.login1.Manager

case $1 in
  start)
    mkdir -p /run/dbus
    dbus-daemon --session --address=unix:path=/run/dbus/system_bus_socket --fork
    setsid --fork /usr/bin/python3 -B -m dbusmock --system --template logind >/var/log/logind.log 2>&1
    ;;
  # Or the kubelet would write a file of logind's settings, which are the machine's.
  allow-delay)
    call org.freedesktop.DBus.Mock.AddProperty string:$manager string:InhibitDelayMaxUSec variant:uint64:3600000000
    ;;
  list-inhibitors) call $manager.ListInhibitors ;;
  announce)
    dbus-send --system --type=signal /org/freedesktop/login1 $manager.PrepareForShutdown boolean:true
    ;;
esac
