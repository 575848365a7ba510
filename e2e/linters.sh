#!/bin/bash
# Puts Prometheus, actionlint, cargo-deny and Helm into the folder given, unless they are on PATH. It needs no root.
set -euo pipefail
mkdir -p "$1"
bin=$(realpath "$1")
PATH=$bin:$PATH
actionlint_version=1.7.12
cargo_deny_version=0.19.0
helm_version=4.2.0

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Installing Debian's packages would start a Prometheus, so they are only unpacked. An older Debian
# has both programs in one package.
for program in promtool prometheus; do
  if ! command -v $program >/dev/null; then
    download() { apt-get download -qq $program 2>/dev/null || apt-get download -qq prometheus; }
    download || { apt-get update -qq && download; }
    dpkg-deb --extract ./*.deb package
    install package/usr/bin/$program "$bin"
    rm ./*.deb
  fi
done

# Takes a program from conda-forge if micromamba is there, or else by the function given.
provide() {
  local program=$1 package=$2 from_release=$3
  if command -v "$program" >/dev/null; then
    return
  elif command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$scratch/$program" --channel conda-forge "$package"
    install "$program/bin/$program" "$bin"
  else
    "$from_release"
  fi
}

actionlint_release() {
  local release=https://github.com/rhysd/actionlint/releases/download/v$actionlint_version archive
  archive=actionlint_${actionlint_version}_linux_$(dpkg --print-architecture).tar.gz
  curl -fsSL --remote-name "$release/$archive"
  curl -fsSL "$release/actionlint_${actionlint_version}_checksums.txt" | sha256sum --check --ignore-missing
  tar -xzf "$archive" -C "$bin" actionlint
}

cargo_deny_release() {
  local release=https://github.com/EmbarkStudios/cargo-deny/releases/download/$cargo_deny_version name
  name=cargo-deny-$cargo_deny_version-$(uname -m)-unknown-linux-musl
  curl -fsSL --remote-name "$release/$name.tar.gz"
  echo "$(curl -fsSL "$release/$name.tar.gz.sha256" | cut -c1-64)  $name.tar.gz" | sha256sum --check
  tar -xzf "$name.tar.gz" -C "$bin" --strip-components 1 "$name/cargo-deny"
}

helm_release() {
  local platform archive
  platform=linux-$(dpkg --print-architecture)
  archive=helm-v$helm_version-$platform.tar.gz
  curl -fsSL --remote-name "https://get.helm.sh/$archive"
  curl -fsSL "https://get.helm.sh/$archive.sha256sum" | sha256sum --check
  tar -xzf "$archive" -C "$bin" --strip-components 1 "$platform/helm"
}

provide actionlint "actionlint=$actionlint_version" actionlint_release
provide cargo-deny "cargo-deny=$cargo_deny_version" cargo_deny_release
provide helm "kubernetes-helm=$helm_version" helm_release
