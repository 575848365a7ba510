#!/bin/bash
# Builds the Dockerfile with buildah into a Docker archive: build-image.sh NAME ARCHIVE [BASE]
#
# With no BASE nothing is pulled. The base is then an empty image with this machine's compilers
# and target folder mounted in, so the build also leaves target/release/pod-checkpointer.
set -euo pipefail
name=$1 archive=$2 base=${3-}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
buildah() { command buildah --root "$scratch/storage" --runroot "$scratch/run" --storage-driver vfs "$@"; }

mounts=()
if [ -z "$base" ]; then
  base=localhost/this-machine
  toolchain=$(rustc --print sysroot) cargo_home=${CARGO_HOME:-$HOME/.cargo}
  cargo fetch --locked
  mkdir -p target "$scratch/base/tmp"
  for folder in bin lib lib64; do ln -s "usr/$folder" "$scratch/base/$folder"; done

  container=$(buildah from scratch)
  buildah copy --quiet "$container" "$scratch/base" /
  buildah config --env "PATH=$toolchain/bin:/usr/bin" --env "CARGO_HOME=$cargo_home" \
    --env CARGO_NET_OFFLINE=true "$container"
  buildah commit --quiet "$container" "$base" >/dev/null

  for folder in /usr /etc/alternatives "$toolchain"; do mounts+=(--volume "$folder:$folder:ro"); done
  mounts+=(--volume "$cargo_home:$cargo_home" --volume "$PWD/target:/src/target")
fi

buildah build --isolation chroot --build-arg "BASE=$base" "${mounts[@]}" --tag "$name" .
mkdir -p "$(dirname "$archive")"
rm -f "$archive"
buildah push --quiet "$name" "docker-archive:$archive:$name"
