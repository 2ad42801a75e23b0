PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/core
	$(BIN)/driftspan demo -o demo-output --force

test: .venv/everything
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# These variables pin OpenBLAS to older instructions, which would slow the peers down.
bench: .venv/everything
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/everything: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[all,bench,dev]"
	touch $@ .venv/core
