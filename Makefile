# Everything here but `check`, `advisories` and `image` needs root. docs/testing.md has the details.

# The version of Kubernetes.
K8S ?= 1.34.3
# Parts of the names of the scenarios, or of the benchmark's rows, to run.
ONLY ?=
# More flags for the harness, or for cargo in `arm64`.
FLAGS ?=
# The simulation's schedules, and how long each parser is fuzzed.
SEEDS ?= 0..1000000
FUZZ_SECONDS ?= 60
IMAGE ?= localhost/pod-checkpointer:0.1.0
# The image to build in. With none, this machine's own toolchain is used.
BASE ?=

LINTERS := $(CURDIR)/target/linters
export PATH := $(HOME)/.cargo/bin:$(PATH):$(LINTERS)
ARCHIVE := dist/pod-checkpointer.tar
HARNESS := target/debug/e2e --kubernetes $(K8S)
SIMULATION := cargo test --locked --lib every_promise
SCRIPTS = $(shell grep -rlE '^.!/(usr/)?bin/(env )?(ba)?sh' . --exclude-dir=.git --exclude-dir=target)

.PHONY: test check lint-shipping advisories linters e2e soak simulation fuzz installs demo bench vm arm64 image release harness setup
.NOTPARALLEL:

# The cluster runs the image that the Dockerfile gives.
test: check image harness
	$(HARNESS) --image $(ARCHIVE) run $(FLAGS)

check: setup lint-shipping
	cargo fmt --all --check
	shellcheck $(SCRIPTS)
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --lib -- --cfg fuzzing -D warnings
	@# The tests of the binary mostly wait, so they can run several to a core.
	RUST_TEST_THREADS=6 cargo test --locked --workspace
	@# Optimising our own crate makes a schedule several times faster, and reuses the dependencies.
	SIMULATION_SEEDS=0..1000 $(SIMULATION) --config profile.dev.package.pod-checkpointer.opt-level=2

lint-shipping: linters
	@# Through env, because some versions of make search only the PATH that they started with.
	env promtool check rules manifests/alerts.yaml
	env promtool test rules tests/alerts.yaml
	env helm lint --strict --quiet --namespace kube-system chart
	env actionlint .github/workflows/*.yml
	env cargo-deny --locked --workspace check bans licenses sources

# Apart from `check`: it needs the internet, and its verdict changes with no change of ours.
advisories: linters
	env cargo-deny --locked --workspace check advisories

linters: setup
	e2e/linters.sh $(LINTERS)

e2e: release harness linters
	$(HARNESS) run $(FLAGS) $(ONLY)

# With ONLY, nothing but those scenarios.
soak: release harness linters
	$(HARNESS) run --suite soak $(FLAGS) $(ONLY)
ifeq ($(ONLY),)
	cargo test --locked --test daemon -- --ignored --skip dynamic:: --nocapture --test-threads 3
	$(MAKE) installs fuzz simulation
endif

simulation: setup
	SIMULATION_SEEDS=$(SEEDS) $(SIMULATION) --profile simulation

fuzz: setup
	fuzz/run.sh $(FUZZ_SECONDS) $(ONLY)

installs: harness
	e2e/installs.sh $(HARNESS)

demo: release harness
	$(HARNESS) demo $(FLAGS)

bench: release harness
	$(HARNESS) bench $(FLAGS) $(ONLY)

# An emulated guest is many times slower than this machine, and the usual load would swamp it.
vm: image harness
	$(HARNESS) --image $(ARCHIVE) --patience 900 --load-period 2000 vm $(FLAGS) $(ONLY)

arm64: setup
	e2e/arm64.sh $(FLAGS)

image: setup
	e2e/build-image.sh $(IMAGE) $(ARCHIVE) $(BASE)

release: setup
	cargo build --locked --release

harness: setup
	@# With the tests, its dependencies have the features that `check` has built them with.
	cargo build --locked --workspace --bins --tests

setup:
	@e2e/setup.sh
