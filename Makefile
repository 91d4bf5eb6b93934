# Every target sets up what it needs. STORE= names the store, and ARGS= passes flags on.
PYTHON ?= python3
VENV ?= .venv
STORE ?= models
LOG_DIR ?= logs
DAYS_DIR ?= days
WINDOW ?= 30m

BIN := $(VENV)/bin
WIDERANK := $(BIN)/widerank
UV := $(BIN)/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock
UV_VERSION := 0.14.0
PYTHONS := 3.11 3.12 3.13 3.14
COMPOSE = $(if $(wildcard build/tools/bin/docker-compose),build/tools/bin/docker-compose,docker compose)
export PATH := $(PATH):$(CURDIR)/build/tools/bin
TRAINER := $(VENV)/.$(if $(CUDA),cuda,train)

.PHONY: demo train-export serve daily up down test test-docker test-kubernetes check check-lock check-docker lock redis-server compose chromium
.PHONY: bench bench-quality bench-train bench-faults bench-loop

demo: $(TRAINER)
	$(WIDERANK) demo $(ARGS)

# Without SPEC, this trains on the demo's simulated log.
train-export: $(TRAINER)
	$(if $(SPEC),,$(WIDERANK) simulate)
	$(WIDERANK) train "$(or $(SPEC),widerank-demo/shop.yaml)" --store "$(STORE)" $(if $(DATA),--train "$(DATA)") $(ARGS)

serve: $(VENV)/.serve
	$(WIDERANK) serve --store "$(STORE)" --live-log-dir "$(LOG_DIR)" $(ARGS)

daily: $(TRAINER)
	$(if $(SPEC),,$(error Name the model's spec: make daily SPEC=spec.yaml))
	$(WIDERANK) daily "$(SPEC)" --store "$(STORE)" --log-dir "$(LOG_DIR)" --days-dir "$(DAYS_DIR)" --window "$(WINDOW)" $(ARGS)

up:
	$(COMPOSE) up --build --detach $(ARGS)
	@$(COMPOSE) exec -T -e ADDRESS="$$($(COMPOSE) port proxy 8000)" service python - < docker/example_request.py

down:
	$(COMPOSE) down $(ARGS)

test: $(VENV)/.dev redis-server chromium
	@sh scripts/install-tool minio minio-server || echo "The tests of buckets will be skipped." >&2
	$(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/deployment $(ARGS)

test-docker: $(VENV)/.dev compose
	sh scripts/build-stand-ins $(BIN) build/wheels
	$(BIN)/pytest tests/deployment/test_compose.py $(ARGS)

test-kubernetes: $(VENV)/.dev
	@sh scripts/install-tool kube-apiserver kubernetes-server
	@sh scripts/install-tool kubectl kubernetes-client
	@sh scripts/install-tool etcd etcd
	$(BIN)/pytest tests/deployment/test_kubernetes.py $(ARGS)

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The lock must have a wheel of each package, for each Python that the README names.
check-lock: $(UV)
	for version in $(PYTHONS); do \
		$(UV) pip compile --quiet --python-version $$version --python-platform x86_64-manylinux_2_28 \
			--only-binary :all: --constraint requirements.lock pyproject.toml --extra train --extra bucket --group dev \
			>/dev/null || exit 1; \
	done

check-docker: $(VENV)/.dev compose
	$(BIN)/hadolint docker/Dockerfile
	$(COMPOSE) config --quiet

bench: $(VENV)/.bench redis-server
	$(BIN)/python -m benchmarks.serving $(ARGS)

bench-quality: $(VENV)/.bench
	$(BIN)/python -m benchmarks.quality $(ARGS)

bench-train: $(VENV)/.bench
	$(BIN)/python -m benchmarks.training $(ARGS)

bench-faults: $(VENV)/.bench redis-server
	$(BIN)/python -m benchmarks.faults $(ARGS)

bench-loop: $(VENV)/.bench
	$(BIN)/python -m benchmarks.loop $(ARGS)

redis-server:
	@sh scripts/install-program redis-server redis

compose:
	@docker compose version >/dev/null 2>&1 || sh scripts/install-tool build/tools/bin/docker-compose docker-compose

chromium:
	@command -v chromium-browser >/dev/null || sh scripts/install-program chromium

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --all-extras --group dev --group bench --output-file requirements.lock

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Widerank needs Python 3.11 to 3.14; name one with PYTHON=")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || sh scripts/install-package python3-venv
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv==$(UV_VERSION)

$(VENV)/.serve: pyproject.toml requirements.lock | $(UV)
	$(INSTALL) --editable ".[bucket]"
	@touch $@

$(VENV)/.train: pyproject.toml requirements.lock | $(UV)
	$(INSTALL) --editable ".[train,bucket]"
	@touch $@

$(VENV)/.cuda: $(VENV)/.train
	$(INSTALL) --editable ".[cuda]"
	@touch $@

$(VENV)/.dev: $(VENV)/.train
	$(INSTALL) --group dev
	@touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --group bench
	@touch $@
