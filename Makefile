PYTHON ?= python3
BIN := .venv/bin
KERNEL_TESTS := $(addprefix tests/,kernels trackers baselines batch sensing monitor video doa spectrum io/test_decimals.py)

.PHONY: demo test bounds lint bench

demo: .venv/core
	$(BIN)/driftspan demo -o demo-output --force

test: .venv/everything
	$(BIN)/pytest -q -n 2 --dist worksteal

# The kernel cache keeps these builds apart from the ordinary ones.
bounds: .venv/everything
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 --dist worksteal $(KERNEL_TESTS)

lint: .venv/everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin

# These variables pin OpenBLAS to older instructions, which would slow the peers down.
bench: .venv/everything
	$(BIN)/pip install --quiet --no-deps robpy==0.0.6  # It asks for an old scikit-learn.
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/everything: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[all,bench,dev]"
	touch $@ .venv/core
