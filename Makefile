# Every target sets up what it needs. STORE= names the store, and ARGS= passes flags on.
PYTHON ?= python3
VENV ?= .venv
STORE ?= models
SPEC ?=
DATA ?=
ARGS ?=

BIN := $(VENV)/bin
WIDERANK := $(BIN)/widerank
UV := $(BIN)/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python
UV_VERSION := 0.14.0

.PHONY: demo train-export serve test check lock redis-server

demo: $(VENV)/.train
	$(WIDERANK) demo $(ARGS)

# Without SPEC, this trains on the demo's simulated log.
train-export: $(VENV)/.train
	$(if $(SPEC),,$(WIDERANK) simulate demo)
	$(WIDERANK) train "$(or $(SPEC),demo/shop.yaml)" --store "$(STORE)" $(if $(DATA),--train "$(DATA)") $(ARGS)

serve: $(VENV)/.serve
	$(WIDERANK) serve --store "$(STORE)" $(ARGS)

test: $(VENV)/.dev redis-server
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

redis-server:
	@sh scripts/install-program redis-server redis

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --all-extras --group dev --group bench --output-file requirements.lock

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Widerank needs Python 3.11 or newer; name one with PYTHON=")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || sh scripts/install-package python3-venv
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv==$(UV_VERSION)

$(VENV)/.serve: pyproject.toml requirements.lock | $(UV)
	$(INSTALL) --constraint requirements.lock --editable .
	@touch $@

$(VENV)/.train: pyproject.toml requirements.lock | $(UV)
	$(INSTALL) --constraint requirements.lock --editable ".[train]"
	@touch $@

$(VENV)/.dev: $(VENV)/.train
	$(INSTALL) --constraint requirements.lock --group dev
	@touch $@
