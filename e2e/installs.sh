#!/bin/bash
# Installs the committed source outside the checkout, as docs/releases.md says to, and runs each
# binary's daemon. The arguments are the harness's command.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cargo package --locked --no-verify --package pod-checkpointer --target-dir "$scratch"
tar -xzf "$scratch"/package/*.crate -C "$scratch"

# From another folder, so that the checkout's .cargo plays no part.
install_as() {
  (cd "$scratch" && cargo install --locked --target-dir "$checkout/target/installs" --root "$@")
}
install_static_as() {
  RUSTFLAGS='-C target-feature=+crt-static' install_as "$@" --target "$(rustc --print host-tuple)"
}

install_static_as package --path "$scratch"/pod-checkpointer-*
"$@" --binary "$scratch/package/bin/pod-checkpointer" run recovery_power_cut

install_static_as git --git "file://$checkout" pod-checkpointer
"$@" --binary "$scratch/git/bin/pod-checkpointer" run pivot_there_and_back

install_as dynamic --debug --git "file://$checkout" pod-checkpointer
DYNAMIC_BINARY=$scratch/dynamic/bin/pod-checkpointer cargo test --locked --test daemon -- --ignored dynamic::
