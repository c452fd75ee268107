# `make run` builds and starts Tarn, `make test` runs every test, and `make bench` compares it with PostgreSQL and
# DuckDB. Each first installs what it lacks.

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tarn
export CARGO_TARGET_DIR ?= $(CACHE)/target
# The tests run bin/cargo-nextest, minio, etcd, kube-apiserver, tofu and PostgreSQL 18's programs from here.
export TARN_TEST_TOOLS ?= $(CACHE)/tools

.PHONY: run build install-provider test bench bench-pgbench bench-tpch bench-serverless bench-cluster bench-search
.PHONY: bench-events bench-endurance dist lint build-tools test-tools bench-tools

run: build
	@exec "$(CARGO_TARGET_DIR)/release/tarn" start $(FLAGS)

build: build-tools
	cargo build --locked --release --workspace --bins

PROFILE ?= release
RELEASE = tarn-$(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)-$(shell rustc --print host-tuple)

dist: build-tools
	cargo build --locked --profile $(PROFILE) --workspace --bins
	rm -rf "dist/$(RELEASE)" && mkdir -p "dist/$(RELEASE)"
	cp -R "$(CARGO_TARGET_DIR)/$(PROFILE)/tarn" "$(CARGO_TARGET_DIR)/$(PROFILE)/terraform-provider-tarn" \
		README.md LICENSE docs "dist/$(RELEASE)"
	tar -czf "dist/$(RELEASE).tar.gz" -C dist "$(RELEASE)" && rm -r "dist/$(RELEASE)"

install-provider: build
	@tools/install-provider "$(CARGO_TARGET_DIR)/release/terraform-provider-tarn"

test: build-tools test-tools
	"$(TARN_TEST_TOOLS)/bin/cargo-nextest" nextest run --locked --workspace $(if $(TARN_TEST_SEEDS),--profile seeds)

# One after the other, also under `make -j`.
bench:
	@$(MAKE) --no-print-directory bench-pgbench
	@echo
	@$(MAKE) --no-print-directory bench-tpch
	@echo
	@$(MAKE) --no-print-directory bench-serverless
	@echo
	@$(MAKE) --no-print-directory bench-cluster
	@echo
	@$(MAKE) --no-print-directory bench-search
	@echo
	@$(MAKE) --no-print-directory bench-events

bench-pgbench: build test-tools
	@tools/bench "$(CARGO_TARGET_DIR)/release/tarn" "$(TARN_TEST_TOOLS)"

BENCH_PYTHON = "$(TARN_TEST_TOOLS)/benchmarks/bin/python"

bench-tpch bench-cluster: bench-%: build bench-tools
	@cargo build --locked --release --quiet --workspace --example tpch_queries
	@"$(CARGO_TARGET_DIR)/release/examples/tpch_queries" | $(BENCH_PYTHON) \
		tests/benchmarks/$*.py "$(CARGO_TARGET_DIR)/release/tarn" "$(TARN_TEST_TOOLS)/bin/pgbench"

bench-serverless bench-search bench-endurance: bench-%: build bench-tools
	@$(BENCH_PYTHON) tests/benchmarks/$*.py "$(CARGO_TARGET_DIR)/release/tarn" "$(TARN_TEST_TOOLS)/bin"

bench-events: build bench-tools
	@$(BENCH_PYTHON) tests/benchmarks/events.py "$(CARGO_TARGET_DIR)/release/tarn"

bench-tools: test-tools
	@tools/install-python-tools "$(TARN_TEST_TOOLS)/benchmarks" tests/benchmarks/requirements.txt

lint: build-tools test-tools
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	"$(TARN_TEST_TOOLS)/python/bin/ruff" check --no-cache .
	"$(TARN_TEST_TOOLS)/node/node_modules/.bin/eslint" --config "$(TARN_TEST_TOOLS)/node/eslint.config.js" tests
	cd control/console && npm ci --ignore-scripts --loglevel error && npm run --silent lint
	"$(TARN_TEST_TOOLS)/bin/tofu" fmt -check -diff -recursive terraform
	"$(TARN_TEST_TOOLS)/python/bin/shellcheck" .ci/run terraform/modules/aws/boot.sh $$(find tools -maxdepth 1 -type f)

build-tools:
	@tools/install-build-tools

test-tools:
	@[ "$$(uname)" != Linux ] || PATH="$$PATH:/usr/sbin:/sbin" command -v ip >/dev/null || tools/apt-install iproute2
	@command -v curl >/dev/null || tools/apt-install curl
	@command -v chromium >/dev/null || tools/apt-install chromium fonts-dejavu-core
	@tools/install-test-tools "$(TARN_TEST_TOOLS)"
	@tools/install-python-tools "$(TARN_TEST_TOOLS)/python" tests/orm/requirements.txt
	@tools/install-node-tools "$(TARN_TEST_TOOLS)/node" tests
