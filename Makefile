# `make run` builds and starts Tarn, `make test` runs every test, and `make bench` compares it with PostgreSQL and
# DuckDB. Each first installs what it lacks.

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tarn
export CARGO_TARGET_DIR ?= $(CACHE)/target
# The tests run bin/minio, etcd, kube-apiserver and PostgreSQL 18's programs from here.
export TARN_TEST_TOOLS ?= $(CACHE)/tools

.PHONY: run build test bench bench-pgbench bench-tpch bench-serverless lint build-tools test-tools

run: build
	@exec "$(CARGO_TARGET_DIR)/release/tarn" start $(FLAGS)

build: build-tools
	cargo build --locked --release --workspace --bins

test: build-tools test-tools
	cargo test --locked --workspace --no-fail-fast

# One after the other, also under `make -j`.
bench:
	@$(MAKE) --no-print-directory bench-pgbench
	@echo
	@$(MAKE) --no-print-directory bench-tpch
	@echo
	@$(MAKE) --no-print-directory bench-serverless

bench-pgbench: build test-tools
	@tools/bench "$(CARGO_TARGET_DIR)/release/tarn" "$(TARN_TEST_TOOLS)"

bench-tpch: build test-tools
	@tools/install-python-tools "$(TARN_TEST_TOOLS)/benchmarks" tests/benchmarks/requirements.txt
	@cargo build --locked --release --quiet --workspace --example tpch_queries
	@"$(CARGO_TARGET_DIR)/release/examples/tpch_queries" | "$(TARN_TEST_TOOLS)/benchmarks/bin/python" \
		tests/benchmarks/tpch.py "$(CARGO_TARGET_DIR)/release/tarn" "$(TARN_TEST_TOOLS)/bin/pgbench"

bench-serverless: build test-tools
	@tools/install-python-tools "$(TARN_TEST_TOOLS)/benchmarks" tests/benchmarks/requirements.txt
	@"$(TARN_TEST_TOOLS)/benchmarks/bin/python" tests/benchmarks/serverless.py "$(CARGO_TARGET_DIR)/release/tarn" \
		"$(TARN_TEST_TOOLS)/bin"

lint: build-tools test-tools
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	"$(TARN_TEST_TOOLS)/python/bin/ruff" check --no-cache .
	"$(TARN_TEST_TOOLS)/node/node_modules/.bin/eslint" --config "$(TARN_TEST_TOOLS)/node/eslint.config.js" tests/serverless
	"$(TARN_TEST_TOOLS)/python/bin/shellcheck" .ci/run $$(find tools -maxdepth 1 -type f)

build-tools:
	@tools/install-build-tools

test-tools:
	@[ "$$(uname)" != Linux ] || PATH="$$PATH:/usr/sbin:/sbin" command -v ip >/dev/null || tools/apt-install iproute2
	@tools/install-test-tools "$(TARN_TEST_TOOLS)"
	@tools/install-python-tools "$(TARN_TEST_TOOLS)/python" tests/orm/requirements.txt
	@tools/install-node-tools "$(TARN_TEST_TOOLS)/node" tests/serverless
