#!/bin/bash
# Puts promtool and actionlint into the folder given, unless they are on PATH. It needs no root.
set -euo pipefail
mkdir -p "$1"
bin=$(realpath "$1")
PATH=$bin:$PATH
actionlint_version=1.7.12

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Installing Debian's package would start a Prometheus, so it is only unpacked.
if ! command -v promtool >/dev/null; then
  download() { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; }
  download || { apt-get update -qq && download; }
  dpkg-deb --extract ./*.deb package
  install package/usr/bin/promtool "$bin"
fi

if command -v actionlint >/dev/null; then
  exit
elif command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$scratch/env" --channel conda-forge "actionlint=$actionlint_version"
  install env/bin/actionlint "$bin"
else
  release=https://github.com/rhysd/actionlint/releases/download/v$actionlint_version
  archive=actionlint_${actionlint_version}_linux_$(dpkg --print-architecture).tar.gz
  curl -fsSL --remote-name "$release/$archive"
  curl -fsSL "$release/actionlint_${actionlint_version}_checksums.txt" | sha256sum --check --ignore-missing
  tar -xzf "$archive" -C "$bin" actionlint
fi
