# Each target sets up what it needs in .venv. docs/testing.md says what some need from the system.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8
OP_TESTS := tests/ops/test_ops.py tests/ops/test_matrix.py tests/ops/test_attention.py
FAMILIES := gpu intel amd apple
SLOW_NEEDS := .venv/has-test .venv/has-peers .venv/has-browser .venv/has-distributed $(BIN)/mpiexec

.PHONY: demo test test-peers test-slow test-portable test-rusticl test-pythons test-long lint bench

demo: .venv/has-cpu
	$(BIN)/python samples/fashion_mnist.py

test: .venv/has-test
	$(PYTEST)

test-peers: .venv/has-test .venv/has-peers
	$(PYTEST) -m "peer and not slow"

test-slow: $(SLOW_NEEDS)
	$(PYTEST) -m "slow and not (portable or long)"

test-portable: .venv/has-test .venv/has-peers
	$(PYTEST) -m portable
	part=0; for family in $(FAMILIES); do \
	    LITENN_KERNELS=$$family $(PYTEST) $(OP_TESTS) --part=$$((part += 1))/10 || exit; \
	done

test-rusticl: | $(BIN)/pip
	.ci/test-rusticl .venv/trixie --part=0/10

test-pythons:
	.ci/test-pythons .venv/pythons

test-long: $(SLOW_NEEDS)
	$(PYTEST) -m hypothesis --hypothesis-profile=long
	$(PYTEST) -m "sweep or long" --full-sweeps
	for family in $(FAMILIES); do LITENN_KERNELS=$$family $(PYTEST) $(OP_TESTS) || exit; done
	.ci/test-rusticl .venv/trixie

lint: .venv/has-test .venv/has-distributed .venv/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-peers .venv/has-bench
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/op_sweep.py
	$(BIN)/python benchmarks/eager.py
	$(BIN)/python benchmarks/graph_net.py
	$(BIN)/python benchmarks/mixed.py
	$(BIN)/python benchmarks/attention.py
	$(BIN)/python benchmarks/recurrent.py
	$(BIN)/python benchmarks/latency.py
	$(BIN)/python benchmarks/waiting.py
	$(BIN)/python benchmarks/everyday.py
	$(BIN)/python benchmarks/generation.py
	$(BIN)/python benchmarks/transforms.py
	$(BIN)/python benchmarks/on_chip.py
	$(BIN)/python benchmarks/recomputation.py
	$(BIN)/python benchmarks/linear_algebra.py
	$(BIN)/python benchmarks/clock.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/mpiexec: | $(BIN)/pip
	$(BIN)/pip install --quiet mpich

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[cpu,$*]"
	touch $@
