PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test test-thorough test-export test-cuda test-gpu test-sanitized test-install test-torch lint bench bench-gpu gpu-counts gpu-kit

# make demo MATRIX=path/to/file.mtx solves with that matrix instead.
demo: $(VENV)/.samples
	$(BIN)/python samples/quick_start.py
	$(BIN)/python samples/solve_matrix.py $${MATRIX:+"$$MATRIX"}

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 -rs -m "not thorough and not toolchains"

test-thorough: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m thorough

# Exported code with clang, LAPACK, the sanitizers and aarch64. It needs the packages in tests/standalone/packages.txt.
test-export: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m toolchains

# With NVIDIA's compiler and libraries, and a test double for the card.
test-cuda: $(VENV)/.dev $(VENV)/.cuda
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m gpu --gpu=double

test-gpu: $(VENV)/.dev $(VENV)/.cuda
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m gpu --gpu=card

# What a GPU's host without a network lacks, in the versions tested here. tests/on_card.py installs it there.
KIT := dace astunparse dill fparser ordered-set platformdirs ply
gpu-kit: $(VENV)/.dev
	rm -rf .gpu-kit && mkdir .gpu-kit
	$(BIN)/pip freeze --exclude-editable > .gpu-kit/versions.txt
	$(BIN)/pip wheel --quiet --no-deps --constraint .gpu-kit/versions.txt --wheel-dir .gpu-kit $(KIT)

# Generated code and kernels under AddressSanitizer and UBSan. Python itself is not built for them.
SANITIZED := $(shell grep -v '^\#' tests/sanitized_tests.txt)
test-sanitized: $(VENV)/.dev
	CXX="env -u LD_PRELOAD g++ -fsanitize=address,undefined -fno-sanitize-recover=all" \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	$(BIN)/pytest -q -n auto --maxprocesses 8 --capture=sys -m "not thorough" -k "not complex64" $(SANITIZED)

test-install:
	$(PYTHON) tests/installs.py

# In an environment of its own, because PyTorch pins other versions of NVIDIA's wheels.
test-torch:
	test -x $(VENV)/torch/bin/pip || $(PYTHON) -m venv $(VENV)/torch
	$(VENV)/torch/bin/pip install --quiet --editable . pytest torch
	$(VENV)/torch/bin/pytest -q tests/frontend/test_pytorch.py "tests/docs/test_samples.py::test_the_examples_in_a_page[from-elsewhere.md]"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(wildcard $(foreach suffix,h cpp tpp cu,library_nodes/*/*.$(suffix) lingraph/*/native/*.$(suffix) tests/cuda/*.$(suffix) tests/support/*/*.$(suffix)))
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/core.py
	$(BIN)/python benchmarks/traced.py
	$(BIN)/python benchmarks/rates.py
	$(BIN)/python benchmarks/plain.py
	$(BIN)/python benchmarks/sizes.py
	$(BIN)/python benchmarks/jacobians.py
	$(BIN)/python benchmarks/structure.py
	for part in model choice planning; do $(BIN)/python benchmarks/planner.py $$part || exit; done
	for part in memory scaling; do $(BIN)/python benchmarks/cluster.py $$part || exit; done
	for part in cliffs growth; do $(BIN)/python benchmarks/variations.py $$part || exit; done

bench-gpu: $(VENV)/.dev $(VENV)/.cuda
	$(BIN)/python benchmarks/gpu.py

gpu-counts: $(VENV)/.dev $(VENV)/.cuda
	$(BIN)/python benchmarks/gpu_counts.py

# One stamp for each set of extras in pyproject.toml.
$(VENV)/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
