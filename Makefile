# Needs only Python 3.10+, make and a C++20 compiler. Everything else goes into virtual environments here.
#
#   make demo    train a CNN on handwritten digits and export it
#   make test    run the tests; ARGS goes to pytest
#   make test-kernels   check the CPU's kernels against NumPy on random geometries; try ARGS=--help
#   make test-native   check them with no Python; CMAKE_ARGS may name another compiler, and RUN its emulator
#   make test-arm   the same for Arm, under qemu-user; needs aarch64-linux-gnu-g++
#   make test-clang   build with Clang, where a warning is an error, and test the kernels; CLANG may name one
#   make wheel   build a wheel that needs no compiler and no OpenMP, into dist; Linux only
#   make lint    check style, types and layers
#   make sanitize   run the tests under AddressSanitizer and UBSan; needs GCC; ARGS goes to pytest
#   make docs    build the manual into build/site
#   make api     update the stubs and the snapshot of the public API
#   make test-install   install the last commit in each way, into clean environments, and use it
#   make ecosystem   run published packages built on MXNet, unmodified; needs Python 3.11
#   make onnx-models   export whole models, and run them in ONNX Runtime and OpenVINO; downloads one
#   make bench   race against the peers; ARGS goes to `python -m benchmarks`
#   make bench-threads   race PyTorch from one thread to all; offline; ARGS goes to `python -m benchmarks.threads`
#   make bench-generation   race llama.cpp, which it builds; ARGS goes to `python -m benchmarks.generation`
#   make bench-overheads   time eager calls beside PyTorch, a new input length and the import
#   make bench-operators   time every operator, layer and loss, the worst first; try ARGS=--help
#   make bench-input   time input pipelines, tables, metrics and saving beside MXNet; try ARGS=--help
#   make bench-memory   resident memory beside the peers'; ARGS goes to `python -m benchmarks.memory`
#   make bench-distributed   race PyTorch's DDP on two ranks; ARGS goes to `python -m benchmarks.distributed`
#
#   make test-emulated   run the GPU's checks on the host, and compile every kernel with NVRTC
#   make test-gpu        run them on a GPU; offline, with the packages that PYTHON has (see docs/cuda.md)
#   make bench-gpu       race PyTorch there; ARGS goes to `python -m benchmarks.gpu`
#                        With EMULATED=1, these two are rehearsed with no GPU.

PYTHON ?= python3
# MXNet 1.9.1 needs NumPy 1.23, which needs Python 3.11 or older.
MXNET_PYTHON ?= $(PYTHON)
VENV ?= .venv
CLANG ?= clang++

BIN := $(abspath $(VENV))/bin
PIP := -m pip install --disable-pip-version-check
# Folders are listed too, so that removing a file rebuilds.
NATIVE := CMakeLists.txt $(shell find cmake csrc mxgluon/library/include)
SETTINGS := onednn=$(MXGLUON_ONEDNN) werror=$(MXGLUON_WERROR)

# ONNX Runtime would otherwise report its use to its makers.
export ORT_DISABLE_TELEMETRY := 1

.PHONY: wheel test-arm test-clang test-native test-kernels sanitize api test-install onnx-models ecosystem demo test lint docs bench test-emulated test-gpu bench-threads bench-generation bench-overheads bench-operators bench-input bench-memory bench-distributed bench-gpu build-gpu build clean always
.NOTPARALLEL:

demo: $(VENV)/demo.extra
	"$(BIN)/python" docs/examples/digits.py

test: $(VENV)/test.extra
	"$(BIN)/python" -m pytest $(ARGS)

test-kernels: $(VENV)/built
	"$(BIN)/python" -m tests.kernels.sweep $(ARGS)

# $(call build_native,folder,arguments of CMake)
build_native = PATH="$(BIN):$$PATH" cmake --fresh -S . -B $1 -G Ninja -DCMAKE_BUILD_TYPE=Release -DMXGLUON_EXTENSION=OFF \
  $2 $(CMAKE_ARGS) && "$(BIN)/cmake" --build $1

test-native: $(VENV)/tools
	$(call build_native,build/native)
	$(RUN) build/native/check_kernels $(ARGS)

# A Neoverse N1 has the dot-product instructions, and a Cortex-A72 does not.
test-arm: $(VENV)/tools
	$(call build_native,build/arm,-DMXGLUON_WERROR=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++)
	qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1 build/arm/check_kernels $(ARGS)
	qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a72 build/arm/check_kernels $(ARGS)

test-clang:
	$(MAKE) VENV=.venv-clang CXX=$(CLANG) MXGLUON_WERROR=ON test ARGS="tests/kernels tests/core/backends/cpu $(ARGS)"

# auditwheel copies OpenMP into the wheel, and tags it with the oldest glibc that it can run on.
wheel: $(VENV)/tools
	"$(BIN)/python" $(PIP) -q auditwheel patchelf
	rm -rf build/wheel/plain
	PATH="$(BIN):$$PATH" "$(BIN)/python" -m pip wheel -q --no-deps --no-build-isolation \
	  --config-settings=build-dir=build/wheel/cmake --wheel-dir build/wheel/plain .
	PATH="$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/wheel/plain/*.whl

lint: $(VENV)/dev.extra
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	find csrc tests/kernels -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \
	  | xargs "$(BIN)/clang-format" --dry-run --Werror

docs: $(VENV)/docs.extra
	"$(BIN)/python" -m mkdocs build --strict

bench: $(VENV)/bench.extra .venv-peers/ready
	@$(MAKE) .venv-mxnet/ready || echo "MXNet did not install, so it will not run. See MXNET_PYTHON."
	"$(BIN)/python" -m benchmarks --output build/benchmarks $(ARGS)

# With the peers' environment if `make bench` has made it. Otherwise PYTHON must have PyTorch.
bench-threads: $(VENV)/built
	"$(BIN)/python" -m benchmarks.threads \
	  --peers-python "$(if $(wildcard .venv-peers/ready),.venv-peers/bin/python,$$(command -v $(PYTHON)))" $(ARGS)

bench-generation: $(VENV)/transformers.extra .venv-llama/ready
	"$(BIN)/python" -m benchmarks.generation $(ARGS)

bench-overheads: $(VENV)/built .venv-peers/ready
	"$(BIN)/python" -m benchmarks.overheads

bench-operators: $(VENV)/built .venv-peers/ready
	@$(MAKE) .venv-mxnet/ready || echo "MXNet did not install, so it will not run. See MXNET_PYTHON."
	"$(BIN)/python" -m benchmarks.operators $(ARGS)

bench-input: $(VENV)/image.extra
	@$(MAKE) .venv-mxnet/ready || echo "MXNet did not install, so it will not run. See MXNET_PYTHON."
	"$(BIN)/python" -m benchmarks.input $(ARGS)

bench-memory: $(VENV)/hub.extra .venv-peers/ready .venv-llama/ready
	"$(BIN)/python" -m benchmarks.memory $(ARGS)

bench-distributed: $(VENV)/mpi.extra .venv-peers/ready
	"$(BIN)/python" -m benchmarks.distributed $(ARGS)

ON_GPU := tests/core/backends/cuda/on_gpu
checks = $(foreach name,$(1),$(ON_GPU)/check_$(name).py)
# The first have never run on hardware.
NEW_GPU_CHECKS := $(call checks,attention decoding scans composites training library sparse)
OLD_GPU_CHECKS := $(call checks,kernels engine models op_table) tests/core/backends/cuda/test_declarations.py

# For the headers that our declarations are checked against, and the cuDNN that plans our graphs.
$(VENV)/headers: | $(VENV)/tools
	"$(BIN)/python" $(PIP) -q --no-deps nvidia-cublas==13.1.2.11 nvidia-cudnn-cu13==9.19.0.56
	touch $@

test-emulated: $(VENV)/test.extra $(VENV)/headers
	OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest -q -n auto -p tests.support.cuda_emulation $(NEW_GPU_CHECKS) \
	  $(OLD_GPU_CHECKS) $(call checks,sweep fallbacks cudnn_plans) tests/distributed/check_emulated_gpu.py $(ARGS)

# A copy of the package, built without oneDNN and without the network. PYTHONSAFEPATH lets it come first.
GPU_SITE := $(abspath build/gpu/site)
GPU_PYTHON = env PYTHONPATH="$(GPU_SITE):$(CURDIR)" PYTHONSAFEPATH=1 $(PYTHON)
GPU_PYTEST = $(GPU_PYTHON) -m pytest -q -p no:benchmark -o pythonpath= $(if $(EMULATED),-p tests.support.cuda_emulation)
IN_PARALLEL = OMP_NUM_THREADS=1 $(GPU_PYTEST) -n logical --maxprocesses 16 --dist worksteal
# The sanitizer checks our kernels, so the libraries are off for it.
sanitized = MXGLUON_CUDA_LIBRARIES=0 MXGLUON_CUDA_AUTOTUNE=0 $(if $(EMULATED),,compute-sanitizer --tool $(1) \
  --error-exitcode 1 --report-api-errors no --target-processes all) $(GPU_PYTEST)
STARTED := $(shell date +%s)

# PyTorch comes off the disk while the package builds.
build-gpu:
	$(PYTHON) -c "import torch" &
	MXGLUON_ONEDNN=off CMAKE_BUILD_PARALLEL_LEVEL=$$(nproc) $(PYTHON) $(PIP) -q --no-index --no-deps \
	  --no-build-isolation --upgrade --config-settings=build-dir=build/gpu/cmake --target "$(GPU_SITE)" .

# A stage runs even if one before it failed, since there may be no second chance.
test-gpu: build-gpu
	status=0; \
	$(IN_PARALLEL) $(NEW_GPU_CHECKS) $(call checks,$(if $(EMULATED),fallbacks,hardware)) $(ARGS) || status=1; \
	$(IN_PARALLEL) $(call checks,sweep) $(ARGS) || status=1; \
	$(IN_PARALLEL) $(OLD_GPU_CHECKS) $(ARGS) || status=1; \
	$(call sanitized,racecheck) $(call checks,attention) $(ARGS) || status=1; \
	$(call sanitized,memcheck) $(call checks,attention decoding scans kernels engine) $(ARGS) || status=1; \
	exit $$status

bench-gpu: build-gpu
	$(GPU_PYTHON) -m benchmarks.gpu --started $(STARTED) $(if $(EMULATED),--emulated) $(ARGS)

onnx-models: $(VENV)/test.extra
	"$(BIN)/python" $(PIP) -q --no-deps openvino
	"$(BIN)/python" -m pytest tests/onnx/check_*.py $(ARGS)

api: $(VENV)/built
	"$(BIN)/python" -m tests.support.write_stubs
	"$(BIN)/python" -m tests.support.api_snapshot $(ARGS)

test-install: $(VENV)/test.extra
	"$(BIN)/python" -m pytest tests/install/check_install.py $(ARGS)

# In an environment of its own, since these packages pin their NumPy.
ecosystem:
	$(MAKE) VENV=.venv-ecosystem .venv-ecosystem/built
	.venv-ecosystem/bin/python $(PIP) -q pytest pytest-timeout
	.venv-ecosystem/bin/python $(PIP) -q --no-deps -r tests/ecosystem/requirements.txt
	.venv-ecosystem/bin/python -m pytest tests/ecosystem/check_*.py $(ARGS)

# Python is not instrumented, so the sanitizer is preloaded, and libstdc++ so that it can follow exceptions.
# Python frees little at exit, so leaks go unreported. Reports go to files, since a test may hide a child's
# output or expect it to fail.
REPORTS := $(abspath build/sanitize)
SANITIZED_PYTEST = LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS='log_path="$(REPORTS)/address" detect_leaks=0 allocator_may_return_null=1 handle_abort=1' \
  UBSAN_OPTIONS='log_path="$(REPORTS)/undefined" halt_on_error=1 print_stacktrace=1' \
  .venv-sanitize/bin/python -m pytest

sanitize:
	$(MAKE) VENV=.venv-sanitize SKBUILD_CMAKE_BUILD_TYPE=Debug CMAKE_ARGS=-DMXGLUON_SANITIZE=ON \
	  .venv-sanitize/test.extra
	rm -rf "$(REPORTS)" && mkdir -p "$(REPORTS)"
	$(SANITIZED_PYTEST) -q tests/faults/check_sanitizer.py && \
	  $(SANITIZED_PYTEST) -m "not unsanitized" --timeout 1200 $(ARGS); status=$$?; \
	  grep -rlE 'ERROR: |runtime error' "$(REPORTS)" | xargs -r -d '\n' cat | grep . && exit 1; exit $$status

build: $(VENV)/built

clean:
	rm -rf build $(VENV) .venv-peers .venv-llama .venv-mxnet .venv-ecosystem .venv-sanitize .venv-clang

# The build requirements live in the environment: an isolated build moves them, and so recompiles everything.
$(VENV)/tools: pyproject.toml
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	"$(BIN)/python" $(PIP) -q "pip>=23" tomli cmake ninja
	"$(BIN)/python" -c 'import tomli; print(*tomli.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' > $@.txt
	"$(BIN)/python" $(PIP) -q -r $@.txt
	touch $@

$(VENV)/settings: always | $(VENV)/tools
	@echo '$(SETTINGS)' | cmp -s - $@ || echo '$(SETTINGS)' > $@

# An editable install, so that a change to Python needs no rebuild.
INSTALL = PATH="$(BIN):$$PATH" "$(BIN)/python" $(PIP) -q --no-build-isolation --config-settings=build-dir=$(VENV)/cmake -e

$(VENV)/built: $(VENV)/tools $(VENV)/settings $(NATIVE)
	@echo "Building the extension. The first time takes a few minutes."
	$(INSTALL) .
	touch $@

$(VENV)/%.extra: pyproject.toml | $(VENV)/built
	$(INSTALL) ".[$*]"
	touch $@

.venv-peers/ready: benchmarks/requirements-peers.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) -r $<
	touch $@

# llama.cpp is built for this processor, since generic builds lack AVX-512.
.venv-llama/ready: benchmarks/requirements-llama.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) --no-binary llama-cpp-python -r $<
	touch $@

.venv-mxnet/ready: benchmarks/requirements-mxnet.txt
	$(MXNET_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python $(PIP) --only-binary numpy -r $<
	touch $@
