VENV ?= .venv
WORKERS ?= 3
BIN := $(VENV)/bin

NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do $$p $(NEW_ENOUGH) && echo $$p && break; done)

EXTRAS_dev := [dev,kubernetes,ec2]
EXTRAS_bench := [dev,kubernetes,ec2,bench]

# Benchmarks use the servers in tests/support. Nothing may report usage or look for cloud metadata.
SCRIPT := PYTHONPATH=tests AWS_EC2_METADATA_DISABLED=true RAY_USAGE_STATS_ENABLED=0 DO_NOT_TRACK=1 exec $(BIN)/python

PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile

.PHONY: help demo test test-all check format docs servers chaos

help: ## List these targets; most take ARGS="..."
	@awk -F ':.*## ' '/^[a-z%-]+:.*## / { sub("%", "NAME", $$1); printf "make %-11s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.has-base ## Run the whole system on a simulated cloud; needs no server
	@exec $(BIN)/setpoint demo $(ARGS)

test: $(VENV)/.has-dev ## Run the tests, on real Kafka, Redis and Kubernetes
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: $(VENV)/.has-dev ## Run the slow tests too, as before a release
	$(PYTEST) $(ARGS)

check: $(VENV)/.has-dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(SCRIPT) -m support.biome check --error-on-warnings service

format: $(VENV)/.has-dev ## Format the code and sort its imports
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(SCRIPT) -m support.biome check --write --linter-enabled=false service

docs: $(VENV)/.has-dev ## Redraw the manual's reference tables and the chart's CRDs from the structs
	@$(SCRIPT) -m support.reference
	@$(SCRIPT) -m support.definitions

servers: $(VENV)/.has-dev ## Run Kafka and Redis on KAFKA_PORT (9092) and REDIS_PORT (6379) until Ctrl-C
	@$(SCRIPT) -m support.servers

bench-%: benchmarks/%.py $(VENV)/.has-bench ## Run benchmarks/NAME.py
	@$(SCRIPT) $< $(ARGS)

chaos: $(VENV)/.has-dev ## Kill workers and servers under load, and check what comes out
	@$(SCRIPT) -m benchmarks.chaos $(ARGS)

$(addprefix $(VENV)/.has-,base dev bench): $(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV)" >&2
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.$(EXTRAS_$*)'
	@touch $@

$(BIN)/pip:
	@$(or $(PYTHON),false) $(NEW_ENOUGH) || { \
		echo "Setpoint needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
