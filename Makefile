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
TRAINER := $(VENV)/.$(if $(CUDA),cuda,train)

.PHONY: demo train-export serve daily up down test check check-lock check-docker lock redis-server chromium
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
	docker compose up --build --detach $(ARGS)
	@docker compose exec -T -e ADDRESS="$$(docker compose port service 8000)" service python - < docker/example_request.py

down:
	docker compose down $(ARGS)

test: $(VENV)/.dev redis-server chromium
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The lock must have a wheel of each package, for each Python that the README names.
check-lock: $(UV)
	for version in $(PYTHONS); do \
		$(UV) pip compile --quiet --python-version $$version --python-platform x86_64-manylinux_2_28 \
			--only-binary :all: --constraint requirements.lock pyproject.toml --extra train --group dev \
			>/dev/null || exit 1; \
	done

check-docker: $(VENV)/.dev
	$(BIN)/hadolint docker/*.Dockerfile
	docker-compose config --quiet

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
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.train: pyproject.toml requirements.lock | $(UV)
	$(INSTALL) --editable ".[train]"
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
