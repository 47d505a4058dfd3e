PYTHON ?= python3
TOOLS := $(or $(DATAPUMP_TOOLS),.tools)
INSTALL := $(PYTHON) -m tools.install

# Always the whole workspace: dependencies then have the same features, and are built once.
WORKSPACE := --workspace --locked

# Replaces the caller's AWS settings, so that nothing here can reach a real account.
SAFE_AWS := env $(addprefix -u ,$(filter-out AWS_LC_%,$(filter AWS_%,$(.VARIABLES)))) $(shell cat tools/aws.env)

.PHONY: help tools demo test lint bench

help: ## List these commands
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "make %-7s %s\n", $$1, $$2 }'

tools: ## Install the servers, readers and linters (PG_VERSION=18 picks a Postgres)
	@$(INSTALL)

demo: ## Copy a shop's database into a lake, purge the database, and query the history
	@$(INSTALL) postgres
	cargo build $(WORKSPACE) --bin datapump
	@$(SAFE_AWS) $(PYTHON) -m demo

test: ## Run the tests against a real Postgres and S3 server (ARGS=name runs some)
	@$(INSTALL) postgres readers moto chromium $(or $(DATAPUMP_TEST_S3),minio)
	@$(SAFE_AWS) cargo test $(WORKSPACE) --no-fail-fast $(ARGS)

lint: ## Check formatting, lints and types
	@$(INSTALL) linters page-linters readers
	cargo fmt --all --check
	cargo clippy $(WORKSPACE) --all-targets -- -D warnings
	"$(TOOLS)/linters/bin/ruff" format --check
	"$(TOOLS)/linters/bin/ruff" check
	"$(TOOLS)/linters/bin/mypy" --strict --python-executable "$(TOOLS)/readers/bin/python"
	PATH="$(abspath $(TOOLS))/page-linters/bin:$$PATH" sh -c 'cd shared/console/page && biome ci --error-on-warnings && tsc'

bench: ## Time a release build beside DuckDB (ARGS=--help shows the options)
	@$(INSTALL) postgres readers tpch
	cargo build $(WORKSPACE) --bin datapump --release
	@$(SAFE_AWS) $(PYTHON) -m bench $(ARGS)
