#!/bin/bash
# Installs these packages of Debian's for their programs. Under systemd, Debian also enables and starts
# whatever service a package or its dependencies bring. Nothing here needs one, so that is undone.
set -euo pipefail

enabled_units() {
  systemctl list-unit-files --no-legend --state=enabled | cut -d' ' -f1 | sort
}

disable_new_units() {
  comm -13 <(echo "$units_before") <(enabled_units) | xargs --no-run-if-empty systemctl disable --now
}

if [ -d /run/systemd/system ]; then
  units_before=$(enabled_units)
  trap disable_new_units EXIT
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
