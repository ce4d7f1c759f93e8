# Each target does its own set-up: a .venv with pinned versions, and the build.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
JOBS ?= 2
NATIVE := $(shell find csrc -type f)
CXX_FILES := $(filter %.h %.cpp %.cu %.cuh,$(NATIVE) $(wildcard tests/*/*))
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n $(JOBS) --dist worksteal
KERNEL_TESTS := tests/ops tests/losses tests/objective/test_fused_kernels.py \
	tests/motion/test_kernels_measures.py \
	$(wildcard tests/fit/test_kernels_*.py) \
	$(patsubst %,tests/test_%.py,resample sample splat correlation lookup pyramid upsample)

.PHONY: demo test lint format benchmark docs clean
.PHONY: sanitize portability clang cross dist packages foreign
.PHONY: gpu-check pretend

demo: $(VENV)/built
	$(BIN)/flowrecon demo --force

test: $(VENV)/built
	$(PYTEST) $(ARGS)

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

docs: $(VENV)/built
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir build/doctrees \
		docs build/docs

clean:
	rm -rf build dist $(VENV)/built

# Sanitizers. The libraries are not optimised, which builds sooner and drops no access.
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
CPU_VARIANTS = $(shell $(BIN)/python -c 'from tests.backends import CPU; print(*CPU)')
# ASan must come first in the process, and must find libstdc++ there to intercept exceptions.
SANITIZED = FLOWRECON_TEST_LIBRARIES=$(abspath build/sanitize) ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$(foreach name,asan stdc++,$(shell $(CXX) -print-file-name=lib$(name).so))"

sanitize: $(VENV)/built
	$(MAKE) -s -C tests/emulator -j$(JOBS) OUT=$(abspath build/sanitize) \
		OPTIONS="-O0 -g1 $(SANITIZERS)" emulated $(CPU_VARIANTS)
	$(SANITIZED) $(PYTEST) --capture=sys -k "emulated $(CPU_VARIANTS:%=or %)" \
		tests/portability/test_sanitizers.py $(KERNEL_TESTS) $(ARGS)

# Other compilers and processors. On Debian: clang, qemu-user, and g++-aarch64-linux-gnu or, on
# Arm, g++-x86-64-linux-gnu.
OTHER := $(if $(filter x86_64,$(shell uname -m)),aarch64,x86_64)

# $(1): the folder; $(2): CMake's options.
define build_cpu_kernels
	FLOWRECON_CUDA=off FLOWRECON_WERROR=1 cmake -S csrc -B $(1) --log-level=ERROR \
		-DCMAKE_BUILD_TYPE=Release $(2)
	MAKEFLAGS=-s cmake --build $(1) -j$(JOBS)
endef

portability: clang cross

clang: $(VENV)/built
	$(call build_cpu_kernels,build/clang,-DCMAKE_CXX_COMPILER=clang++)
	FLOWRECON_TEST_LIBRARIES=$(abspath build/clang) $(PYTEST) \
		-k "baseline or avx" $(KERNEL_TESTS) $(ARGS)

cross: $(VENV)/built
	$(call build_cpu_kernels,build/cross,-DCMAKE_CXX_COMPILER=$(OTHER)-linux-gnu-g++ \
		-DCMAKE_SYSTEM_NAME=Linux)
	$(OTHER)-linux-gnu-g++ -O1 tests/portability/serve.cpp -ldl -o build/cross/serve
	FLOWRECON_SERVER="qemu-$(OTHER) -L /usr/$(OTHER)-linux-gnu build/cross/serve \
		build/cross/libflowrecon_baseline.so" $(PYTEST) tests/portability/test_cross.py $(ARGS)

# Packages. The wheel is built from the sdist. On Linux its kernels come from CUDA 12, which the
# drivers of CUDA 12 and 13 both run, and which still knows Pascal and Volta.
OLDEST ?= build/oldest
CUDA12 := build/cuda12
ON_LINUX := $(filter Linux,$(shell uname))

dist: $(VENV)/ready $(if $(ON_LINUX),$(CUDA12)/ready)
	rm -rf dist
	FLOWRECON_CUDA=$(if $(ON_LINUX),required,off) CUDACXX=$(abspath $(CUDA12))/bin/nvcc \
		$(BIN)/python -m build

# 12.8 is the first to know Blackwell. NVIDIA's wheels for CUDA 12 hold no nvcc.
$(CUDA12)/ready:
	micromamba create -qy -p $(abspath $(CUDA12)) -c conda-forge \
		cuda-version=12.8 cuda-nvcc-impl cuda-cudart-static cuda-cccl
	touch $@

packages: dist $(OLDEST)/ready
	FLOWRECON_OLDEST_PYTHON=$(abspath $(OLDEST))/bin/python $(BIN)/pytest -q tests/packaging $(ARGS)

# conda-forge has this torch without gigabytes of CUDA.
$(OLDEST)/ready: tests/packaging/requirements-oldest.txt
	micromamba create -qy -p $(abspath $(OLDEST)) -c conda-forge \
		python=3.12 'pytorch=2.6.0=cpu_generic*' numpy=1.26 pip
	$(OLDEST)/bin/pip install -q -r $<
	touch $@

# torchvision's and ptlflow's networks. Their packages lie in a folder of their own, in front of the
# .venv and without their dependencies, so that they bring no other torch, Lightning or OpenCV.
FOREIGN ?= build/foreign

foreign: $(VENV)/built $(FOREIGN)/ready
	PYTHONPATH=$(abspath $(FOREIGN)) $(PYTEST) tests/foreign $(ARGS)

$(FOREIGN)/ready: tests/foreign/requirements.txt tests/foreign/torchvision_patch.txt | $(VENV)/ready
	$(BIN)/pip install -q --no-deps --upgrade --target $(FOREIGN) -r $<
	cat tests/foreign/torchvision_patch.txt >> $(FOREIGN)/torchvision/extension.py
	touch $@

# All that only a GPU can show. It makes no .venv, since a borrowed machine may have no network.
gpu-check:
	$(PYTHON) -m tests.gpu $(STAGES) $(if $(OUT),--out "$(OUT)") $(ARGS)

# The same tests without a GPU, on a pretend device that has TF32 and torch's pooling bug.
PRETEND := $(BIN)/python -m tests.pretend_cuda --tf32 --avg-pool-bug env $(PYTEST) \
	-k "cuda or gpu" -o norecursedirs='.* foreign packaging portability site'

pretend: $(VENV)/built
	$(PRETEND) $(ARGS)

# A recent pip takes half the time. torch goes next, so that no other package chooses its version.
$(VENV)/ready: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $(shell grep '^pip==' $<)
	$(BIN)/pip install -q $(shell grep '^torch==' $<)
	$(BIN)/pip install -q -r $<
	touch $@

# Only an isolated build fetches NVIDIA's wheels; the other keeps its objects between builds.
$(VENV)/built: $(VENV)/ready pyproject.toml $(NATIVE)
	$(BIN)/pip install -q --no-deps -e . \
		$(if $(filter pip,$(FLOWRECON_CUDA)),,--no-build-isolation -Cbuild-dir=build/native)
	touch $@
