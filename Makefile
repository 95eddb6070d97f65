# `make help` lists the targets. Environments, models and lint results live in CACHE, outside the
# checkout; tools/paths.py has the same rule.
CACHE := $(abspath $(or $(OARLOCK_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/oarlock))
PYTHON := $(CACHE)/venv/bin/python
JOBS ?= $(shell nproc)
# NVRTC may be among the Python packages.
CTEST = env VIRTUAL_ENV="$(CACHE)/venv" ctest --output-on-failure --no-tests=error -j$(JOBS)

export PYTHONPATH := $(CURDIR)/build/python
# ONNX Runtime, the oracle, would report to its makers.
export ORT_DISABLE_TELEMETRY := 1

# Each step uses every core by itself, and benchmarks must run alone.
.NOTPARALLEL:
.PHONY: build help setup configure wheel demo docs zoo bench test test-cpp test-python test-all test-slow \
	build-tsan test-tsan test-tsan-python build-asan test-asan test-asan-python \
	test-fuzz test-soak test-arm test-oclgrind \
	lint lint-format lint-layers lint-python lint-tidy format clean

build: configure ## Build the library, build/oarlock, build/python/oarlock and the tests
	ninja -C build -j$(JOBS)

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-17s %s\n", $$1, $$2 }' Makefile

setup: ## Install the system packages and the Python environment, if any is missing
	@tools/setup.sh "$(CACHE)/venv"

configure: setup
	cmake -S . -B build -G Ninja --log-level=WARNING -DPython_EXECUTABLE="$(PYTHON)"

wheel: setup ## Build the sdist and a self-contained wheel, in dist/
	"$(PYTHON)" -m tools.wheel dist

demo: build ## Rank sentences against a query with MiniLM
	@"$(PYTHON)" examples/demo.py $(ARGS)

docs: build ## Regenerate docs/operators.md
	"$(PYTHON)" -m tools.operator_table

zoo: setup ## Download or export the real models; ARGS="resnet50 piper" picks some
	@"$(PYTHON)" -m tools.zoo $(ARGS)

bench: build ## Compare with ONNX Runtime; ARGS="minilm --rounds 11" picks cases, ARGS=--list shows them
	@"$(PYTHON)" -m bench $(ARGS)

test: test-cpp test-python ## Run the tests that need neither PyTorch nor a network

test-cpp: build
	$(CTEST) --test-dir build

test-python: build
	"$(PYTHON)" -m pytest -m "not slow"

test-all: test test-slow test-tsan test-tsan-python test-asan test-asan-python
test-all: test-fuzz test-soak test-arm test-oclgrind ## Run every test

test-slow: build zoo ## Test the real models, and installing with pip
	"$(PYTHON)" -m pytest -m slow

# The sanitizers of g++ 12 fail to start under the wide address randomisation of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

build-tsan: setup
	cmake -S . -B build/tsan -G Ninja --log-level=WARNING -DOARLOCK_SANITIZE=thread \
		-DPython_EXECUTABLE="$(PYTHON)"
	$(FIXED_ADDRESSES) ninja -C build/tsan -j$(JOBS)

RACE_OPTIONS = suppressions="$(CURDIR)/tests/race_suppressions.txt"

test-tsan: build-tsan ## Run the C++ tests under ThreadSanitizer
	TSAN_OPTIONS=$(RACE_OPTIONS) $(FIXED_ADDRESSES) $(CTEST) --test-dir build/tsan

# A sanitizer's runtime must find the C++ library's exceptions as it starts.
runtime_of = $(foreach name,$(2) libstdc++.so,$(shell $(1) -print-file-name=$(name)))

test-tsan-python: build-tsan ## Run the quick Python tests under ThreadSanitizer
	TSAN_OPTIONS=$(RACE_OPTIONS):die_after_fork=0 $(FIXED_ADDRESSES) \
		tools/test_sanitized.sh build/tsan "$(PYTHON)" "$(call runtime_of,c++,libtsan.so)" $(ARGS)

# One tree serves the two sanitizers and the fuzzers, and shows that Clang has no warnings.
CLANG := 22
build-asan:
	@tools/setup.sh "$(CACHE)/venv" clang-$(CLANG) libclang-rt-$(CLANG)-dev llvm-$(CLANG)
	cmake -S . -B build/asan -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-$(CLANG) \
		-DOARLOCK_SANITIZE=address -DOARLOCK_FUZZ=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
		-DPython_EXECUTABLE="$(PYTHON)"
	ninja -C build/asan -j$(JOBS)

test-asan test-asan-python test-fuzz: export UBSAN_OPTIONS = print_stacktrace=1

test-asan: build-asan ## Run the C++ tests under the address and undefined-behaviour sanitizers
	LSAN_OPTIONS=suppressions="$(CURDIR)/tests/leak_suppressions.txt" $(CTEST) --test-dir build/asan

test-asan-python: build-asan ## Run the quick Python tests under the same two sanitizers
	ASAN_OPTIONS=detect_leaks=0 tools/test_sanitized.sh build/asan "$(PYTHON)" \
		"$(call runtime_of,clang++-$(CLANG),libclang_rt.asan-$(shell uname -m).so)" $(ARGS)

# For the tests that are programs of their own.
test-fuzz test-soak: export PYTHONPATH := $(PYTHONPATH):$(CURDIR):$(CURDIR)/tests/python/support

FUZZ_SECONDS := 60
test-fuzz: build build-asan ## Fuzz each parser for FUZZ_SECONDS; ARGS="onnx oar" picks some
	"$(PYTHON)" tests/fuzz/run.py build/asan/tests/fuzz $(ARGS) --seconds $(FUZZ_SECONDS) --jobs $(JOBS)

test-soak: build ## Keep a farm on loopback under mixed work and kills for ten minutes
	"$(PYTHON)" tests/python/network/soak.py $(ARGS)

test-arm: build ## Cross-compile for 64-bit Arm, and test the back ends and the server under QEMU
	@tools/setup.sh "$(CACHE)/venv" g++-aarch64-linux-gnu qemu-user
	tools/test_arm.sh "$(CACHE)/arm64" $(JOBS) "$(PYTHON)"

test-oclgrind: configure ## Check the GPU kernels for races, uninitialised values and stray accesses
	@tools/setup.sh "$(CACHE)/venv" oclgrind
	ninja -C build -j$(JOBS) gpu_kernels_tests
	tools/test_oclgrind.sh build/tests/gpu_kernels_tests

CXX_FILES = find $(wildcard src include python tests bench examples) -type f \
	\( -name '*.cc' -o -name '*.c' -o -name '*.h' -o -name '*.hpp' \) -print0

lint: lint-format lint-layers lint-python lint-tidy ## Run every linter

lint-format: setup
	$(CXX_FILES) | xargs -0r clang-format --dry-run -Werror
	"$(PYTHON)" -m ruff format --check

lint-layers: setup
	"$(PYTHON)" -m tools.layering

lint-python: setup
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m mypy

lint-tidy: configure
	"$(PYTHON)" -m tools.tidy --jobs $(JOBS) $(ARGS)

format: setup ## Reformat the C++ and the Python
	$(CXX_FILES) | xargs -0r clang-format -i
	"$(PYTHON)" -m ruff check --select I --fix
	"$(PYTHON)" -m ruff format

clean: ## Remove the build folders
	rm -rf build build-pip dist
