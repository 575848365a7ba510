#!/bin/bash
# Fuzzes each parser for the seconds given, or those whose names follow. An input that fails is left
# in target/fuzz, and the corpus there grows from run to run.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=$1
shift
work=$PWD/target/fuzz
PATH=$PATH:$work/bin

command -v cargo-fuzz >/dev/null || cargo install --locked --root "$work" cargo-fuzz
cp Cargo.lock fuzz/
# With no sanitizer, it needs no nightly compiler.
cargo fuzz build --sanitizer none --debug-assertions --codegen-units 16 --target-dir "$work"
fuzzer=$work/$(rustc --print host-tuple)/release/parser

# Each prints a first input.
seed_backup() { head -c -65 tests/formats/backup-1.tar; }
seed_certificate() { openssl req -x509 -newkey ed25519 -noenc -keyout /dev/null -subj /CN=fuzz 2>/dev/null; }
seed_flags() { printf 'checkpoint -v 4 -trial-period=1m30.5s --listen-address [::1]:1 -namespaces a,b'; }
seed_listener() { printf '0: 0100007F:192B 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 12345 1'; }
seed_log() { printf 'T stdout F starting\nT stderr F Error: \033[2J\n'; }
seed_manifest() { cat fuzz/pod.json; for file in manifests/pod-checkpointer.yaml src/commands/pivot/tests/*.yaml; do echo ---; cat "$file"; done; }
seed_name() { printf kube-system/daemonset/kube-apiserver; }
seed_pod() { cat fuzz/pod.json; }
seed_quantity() { printf 1.5Gi; }
seed_store() { cat tests/formats/1/store.json; }
seed_token() { printf 'a.%s.b' "$(printf '{"iat":1,"exp":2,"kubernetes.io":{"pod":{"uid":"u"}}}' | basenc --base64url -w0 | tr -d =)"; }
# shellcheck disable=SC2016
seed_variables() { printf '[{"v1":[["A",{"base64":"YQ=="}],["B",{"template":"$(A)$$"}],["C",{"inherited":"D"}]]},["$(B)$(C"]]'; }

read -ra parsers <<<"${*:-$(compgen -A function seed_ | sed s/seed_// | xargs)}"
for parser in "${parsers[@]}"; do
  mkdir -p "$work/corpus/$parser"
  "seed_$parser" >"$work/corpus/$parser/seed"
  log=$work/$parser.log
  PARSER=$parser "$fuzzer" -max_total_time="$seconds" -timeout=10 -close_fd_mask=3 \
    -artifact_prefix="$work/$parser-" "$work/corpus/$parser" >"$log" 2>&1 || { tail -n 20 "$log"; exit 1; }
  echo "$parser: $(tail -n 1 "$log")"
done
