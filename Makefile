# Each target sets up what it needs in .venv. None needs root or an OpenCL driver.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-peers lint bench

demo: .venv/has-cpu
	$(BIN)/python samples/fashion_mnist.py

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8

test-peers: .venv/has-test .venv/has-peers
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 -m peer

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-peers
	$(BIN)/python benchmarks/training.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[cpu,$*]"
	touch $@
