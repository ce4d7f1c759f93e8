# Each target does its own set-up: a .venv with pinned versions, and the build.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
JOBS ?= 2
NATIVE := $(shell find csrc -type f)
CXX_FILES := $(filter %.h %.cpp %.cu %.cuh,$(NATIVE) $(wildcard tests/emulator/*))

.PHONY: demo test lint format benchmark gpu-check sanitize docs clean

demo: $(VENV)/built
	$(BIN)/flowrecon demo --force

test: $(VENV)/built
	$(MAKE) -s -j$(JOBS) -C tests/emulator emulated wide
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n $(JOBS) --dist worksteal $(ARGS)

lint: $(VENV)/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/lint-imports
	$(BIN)/mypy

format: $(VENV)/ready
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

benchmark: $(VENV)/built
	$(BIN)/python examples/benchmark.py $(ARGS)

clean:
	rm -rf build $(VENV)/built

# torch goes first, so that no other package chooses its version.
$(VENV)/ready: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $(shell grep '^torch==' $<)
	$(BIN)/pip install -q -r $<
	touch $@

# Only an isolated build fetches NVIDIA's wheels; the other keeps its objects between builds.
$(VENV)/built: $(VENV)/ready pyproject.toml $(NATIVE)
	$(BIN)/pip install -q --no-deps -e . \
		$(if $(filter pip,$(FLOWRECON_CUDA)),,--no-build-isolation -Cbuild-dir=build/native)
	touch $@
