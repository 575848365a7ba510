#!/bin/bash
# Installs what a Debian machine lacks to build and check the project. The harness installs what
# a cluster needs.
set -euo pipefail

missing=()
for tool in buildah:buildah cc:build-essential curl:curl make:make shellcheck:shellcheck; do
  command -v "${tool%:*}" >/dev/null || missing+=("${tool#*:}")
done
if [ ${#missing[@]} -gt 0 ]; then
  "$(dirname "$0")/install-packages.sh" ca-certificates "${missing[@]}"
fi

# Debian's own Rust is too old.
if ! PATH=$HOME/.cargo/bin:$PATH command -v cargo >/dev/null; then
  curl --proto =https -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path
fi
