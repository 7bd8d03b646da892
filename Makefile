PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
# Most tests wait on a server, so more workers than cores still helps. Each starts one control plane.
WORKERS ?= 4

.PHONY: help demo test lint format sandbox bench soak long judge live image push-image manifests dist pins clean

help: ## List the tasks
	@sed -n 's/^\([a-z-]*\):.*## /\1	/p' Makefile | expand -t 12

demo: $(VENV)/runtime ## Run real passes over a sample cluster, with no credentials
	@$(BIN)/labelprop demo

test: lint ## Lint, then run the tests on a real etcd and kube-apiserver (ARGS="-k brake")
	$(BIN)/python -m tests.testbed.tools >/dev/null
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal $(ARGS)

lint: $(VENV)/dev ## Check style, types and the layers' imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/dev ## Fix what ruff can
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

sandbox: $(VENV)/dev ## Start a control plane and a simulated Hetzner project to try commands on (GUIDE=adopt)
	@$(BIN)/python -m tests.testbed.sandbox

bench: $(VENV)/dev ## Measure speed, memory and requests (ARGS="--help")
	@$(BIN)/python -m compileall -q labelprop
	@$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/dev ## Run two replicas under random faults (ARGS="--seed 1 --seconds 180")
	@$(BIN)/python -m tests.soak $(ARGS)

long: $(VENV)/dev ## Run the tests that are too slow for `make test`
	$(BIN)/pytest -m long --numprocesses $(WORKERS) --dist worksteal $(ARGS)

judge: $(VENV)/dev ## Compare plans with what the real scheduler and controllers do (ARGS="--cases 1000")
	@$(BIN)/python -m tests.judge $(ARGS)

live: $(VENV)/runtime ## Check the simulator's assumptions on one real server's labels (SERVER=name, with HCLOUD_TOKEN set)
	@exec $(BIN)/python -m tests.live "$$SERVER"

image: ## Build the image, and run the demo in it (IMAGE=name:tag BASE=python:3.12-slim ENGINE=podman)
	@config/image.sh

push-image: ## Do the same, and push it for the chart to use (REGISTRY=registry.example.com/you)
	@config/image.sh --push

manifests: $(VENV)/dev ## Update config/manifests, and the copies of the version, the config schema and other programs' kinds
	$(BIN)/python -m tests.testbed.chart

dist: $(VENV)/dev ## Build a release's wheel, chart and manifests in dist (REPOSITORY=owner/name TAG=v1.2.3)
	rm -rf dist
	PYTHONPATH=. $(BIN)/python .github/package.py --repository "$$REPOSITORY" --tag "$$TAG" --out dist
	$(PIP) wheel --no-deps --wheel-dir dist .

pins: ## Pin the newest dependencies in requirements-dev.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(PIP) install --editable '.[dev]'
	{ head -n 1 requirements-dev.txt; $(BIN)/python -m pip freeze --exclude-editable; } >$(VENV)/pins
	cp $(VENV)/pins requirements-dev.txt

clean: ## Remove the virtual environment and caches
	rm -rf $(VENV) .*_cache .hypothesis dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("labelprop needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/runtime: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(PIP) install --constraint requirements-dev.txt --editable .
	@touch $@

$(VENV)/dev: $(VENV)/runtime
	$(PIP) install --requirement requirements-dev.txt
	@touch $@
