#!/bin/bash
# Builds for arm64, and runs the tests under qemu-user. The arguments are cargo's own flags.
#
# Nothing is registered with the kernel, which therefore cannot start an arm64 program. So the
# emulator is called by name: by cargo for each test program, and by a script for the binary.
set -euo pipefail
cd "$(dirname "$0")/.."
target=aarch64-unknown-linux-gnu

if ! command -v qemu-aarch64 >/dev/null || [ ! -e /usr/aarch64-linux-gnu/lib/libc.a ]; then
  e2e/install-packages.sh qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
fi
[ -d "$(rustc --print target-libdir --target $target)" ] || rustup target add $target

emulated=$PWD/target/$target/emulated/pod-checkpointer
install -D /dev/stdin "$emulated" <<END
#!/bin/sh
# The shell adds it, and the launcher's tests compare whole environments.
unset PWD
exec $(command -v qemu-aarch64) -0 "\$0" "$PWD/target/$target/debug/pod-checkpointer" "\$@"
END

# Unoptimised, the emulated daemon misses its tests' deadlines. The emulator refuses the socket
# options that steer a shared port.
cargo test --locked --no-fail-fast --target $target --config profile.dev.opt-level=2 \
  --config "target.$target.linker='aarch64-linux-gnu-gcc'" \
  --config "target.$target.runner=['env', 'CARGO_BIN_EXE_pod-checkpointer=$emulated', 'qemu-aarch64', '-L', '/usr/aarch64-linux-gnu']" \
  "$@" -- --skip daemon::reuseport::
