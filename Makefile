PYTHON ?= python3
BIN := .venv/bin
PATCHKIT := $(BIN)/patchkit
PYTEST := $(BIN)/pytest -n auto --dist worksteal
WHISPER = $(PATCHKIT) -r patches/whisper.cpp
LLAMA = $(PATCHKIT) -r patches/llama.cpp
TRY = $(WHISPER) verify --no-record

.PHONY: demo test pytest quick lint docs options check report openvino own-tests processors cuda vulkan sweep mutants conformance kernels gpu gpu-kit gpu-series gpu-kernels gpu-emulator transcribe trace models bench

demo: .venv/openvino.installed
	@printf '\n== 1/4 Fetch whisper.cpp v1.8.5, and apply our patches in vendor/whisper.cpp\n'
	@$(WHISPER) apply
	@printf '\n== 2/4 Check that every hunk fits, and belongs to one pull request\n'
	@$(WHISPER) check
	@printf '\n== 3/4 Make a git branch for each pull request\n'
	@$(WHISPER) split
	@printf '\n== 4/4 Build ggml without and with the patches, and compare both with float64 references (minutes, the first time)\n'
	@$(TRY) --backend openvino openvino-gelu-modes openvino-geglu-tanh --html build/demo.html
	@printf '\nbuild/demo.html shows where each tensor was wrong.\n'

test: lint
	$(PYTEST) -m "not long"

# It has the long tests too. TESTS chooses some, as in TESTS=tests/cuda.
pytest: .venv/dev.installed
	$(PYTEST) $(TESTS)

quick: .venv/dev.installed
	$(PYTEST) -m "not slow and not thorough"

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The site is build/site. To read it, run `.venv/bin/mkdocs serve`.
docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

options: .venv/dev.installed
	$(BIN)/python scripts/options_page.py docs/reference/options.md

check: .venv/verify.installed
	for registry in patches/*/; do \
		$(PATCHKIT) -r $$registry check --strict && $(PATCHKIT) -r $$registry report --check docs/UPSTREAMING.md || exit; \
	done

report: .venv/verify.installed
	for registry in patches/*/; do $(PATCHKIT) -r $$registry report --write docs/UPSTREAMING.md || exit; done

openvino: .venv/openvino.installed
	$(LLAMA) verify --no-record --backend openvino
	$(TRY) --backend openvino

own-tests: .venv/verify.installed
	$(TRY) --backend command

# It needs a compiler for ARM and QEMU, such as Debian's g++-aarch64-linux-gnu and qemu-user.
processors: .venv/verify.installed
	$(TRY) cpu-sve-dot-tail
	$(TRY) cpu-sve-dot-tail --device emulated:armv8

cuda: .venv/cuda.installed
	$(TRY) --backend cuda --device emulated

# It needs a driver, such as Debian's mesa-vulkan-drivers. The tools come from conda-forge if they can.
vulkan: .venv/verify.installed
	$(TRY) --backend vulkan

ifeq ($(VULKAN_SDK),)
ifneq ($(shell command -v micromamba),)
export VULKAN_SDK := $(CURDIR)/.venv/vulkan
vulkan mutants: .venv/vulkan/bin/glslc
.venv/vulkan/bin/glslc: | $(BIN)/python
	micromamba create --yes --quiet --prefix "$(VULKAN_SDK)" --channel conda-forge shaderc libvulkan-headers spirv-headers
endif
endif

# It fails if a patch breaks a graph that stock gets right or refuses. The CUDA patches have instances and
# branches that these graphs do not run, and a CPU patch with GGML_CPU_FP32_TO_FP16 would go to every processor.
patches_in = $(basename $(notdir $(wildcard patches/$(1)*.toml)))
sweep: .venv/cuda.installed
	$(LLAMA) sweep --graphs 100 --device gpu $(call patches_in,llama.cpp/cpu-)
	$(WHISPER) sweep --graphs 100 --allow-unreached --device emulated --op SOFT_MAX --op SSM_CONV --op SSM_SCAN \
		$(call patches_in,whisper.cpp/cuda-)

# How many planted faults does `sweep PATCH` catch? Try ARGS=--help.
mutants: .venv/cuda.installed
	$(BIN)/python benchmarks/mutants.py $(ARGS)

# Upstream's own tests of every op, on the emulator. It goes on where it stopped. Try ARGS=--help.
conformance: .venv/cuda.installed
	$(BIN)/python benchmarks/conformance.py $(ARGS)

# WGSL runs on any Vulkan driver, and CUDA on the emulator.
kernels: .venv/cuda.installed .venv/wgsl.installed
	$(TRY) --backend wgsl --case gru
	$(TRY) --backend cupy --device emulated --case accumulate --case tma_weights

# What a GPU machine with no network lacks, if it has CuPy, NumPy, CMake, ninja and pytest-xdist.
KIT := $(CURDIR)/build/kit
KIT_PYTHON ?= 3.12
# That machine's, which need not be this one's. pip matches each name exactly.
KIT_ARCH ?= x86_64
KIT_PLATFORM ?= $(foreach libc,2014 _2_17 _2_28,manylinux$(libc)_$(KIT_ARCH))
gpu-kit: .venv/verify.installed
	rm -rf "$(KIT)"
	$(BIN)/python -m pip install --quiet --no-compile --only-binary :all: --python-version $(KIT_PYTHON) \
		$(addprefix --platform ,$(KIT_PLATFORM)) --target "$(KIT)/packages" . cffi pycparser threadpoolctl gguf psutil
	PATCHKIT_CACHE="$(KIT)/cache" $(WHISPER) check
	tar -C "$(KIT)" -czf "$(KIT)/kit.tar.gz" packages cache/sources
	rm -r "$(KIT)/packages" "$(KIT)/cache"

build/kit/packages:
	tar -C "$(KIT)" -xzf "$(KIT)/kit.tar.gz"

GPU_PARTS := gpu-series gpu-kernels gpu-emulator
$(GPU_PARTS): PATCHKIT = $(GPU_PYTHON) -m patchkit
ifneq ($(wildcard build/kit/kit.tar.gz),)
GPU_PYTHON = env PYTHONPATH="$(CURDIR):$(KIT)/packages" PATCHKIT_CACHE="$(KIT)/cache" $(PYTHON)
$(GPU_PARTS): build/kit/packages
else
GPU_PYTHON = $(BIN)/python
$(GPU_PARTS): .venv/cuda.installed .venv/wgsl.installed .venv/dev.installed
endif

# Runs, sanitizes and times all that needs a GPU, and records the evidence. A failure does not stop the rest.
gpu:
	@$(MAKE) --keep-going --jobs=1 $(GPU_PARTS)

gpu-series:
	@failed=0; set -x; \
	$(WHISPER) verify --backend cuda --bench || failed=$$?; \
	$(TRY) --backend cuda --case sum --case ssm_conv_ragged || failed=$$?; \
	$(WHISPER) report --write docs/UPSTREAMING.md || failed=$$?; \
	exit $$failed

gpu-kernels:
	@failed=0; set -x; \
	$(TRY) --backend cupy --case accumulate --case tma_weights --bench || failed=$$?; \
	$(TRY) --backend cupy --sanitize --case accumulate_broadcast --case 'accumulate_sizes[n=1000]' \
		--case 'weights_edges[stages=2,tiles=3]' || failed=$$?; \
	$(TRY) --case gru || test $$? = 3 || failed=1; \
	exit $$failed

# The emulator's tests, on the GPU: they show whether what the tests expect is what the hardware does.
gpu-emulator:
	TEST_DEVICE=gpu $(GPU_PYTHON) -m pytest -n auto --maxprocesses 6 --confcutdir tests/emulator tests/emulator

# Stock and patched whisper.cpp both transcribe a recording. It downloads PyTorch and openai/whisper-tiny.
transcribe: .venv/whisper.installed
	$(TRY) --backend cpu --case transcribe

# Checks every node of whisper-tiny and of a small language model. It downloads PyTorch and both, and builds llama.cpp.
TRANSCRIBE = whisper-cli --model build/models/whisper-tiny.bin --file vendor/whisper.cpp/samples/jfk.wav
trace: models
	$(WHISPER) apply
	$(LLAMA) trace -- llama-simple -m build/models/smollm2-q8_0.gguf -n 4 'The capital of France is'
	$(BIN)/python benchmarks/trace_speed.py patches/whisper.cpp $(TRANSCRIBE)
	$(WHISPER) trace -- $(TRANSCRIBE)

models: build/models/smollm2-q8_0.gguf
build/models/smollm2-q8_0.gguf: | .venv/whisper.installed
	$(WHISPER) apply
	$(LLAMA) apply
	$(BIN)/python benchmarks/trace_models.py vendor/whisper.cpp vendor/llama.cpp build/models

# It needs quilt, and a machine that does nothing else.
bench: .venv/cuda.installed .venv/dev.installed
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python benchmarks/verify_speed.py
	$(BIN)/python benchmarks/processor_build.py
	$(BIN)/python benchmarks/sweep_speed.py
	$(BIN)/python benchmarks/emulator_speed.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that a target installs only what it uses.
# pip writes no bytecode for an editable package, and under PYTHONDONTWRITEBYTECODE each run would compile it again.
.PRECIOUS: .venv/%.installed
.venv/%.installed: pyproject.toml | $(BIN)/python
	@echo "Installing patchkit[$*] into .venv"
	@$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@$(BIN)/python -m compileall -q patchkit
	@touch $@
