PYTHON ?= python3
BIN := .venv/bin
PATCHKIT := $(BIN)/patchkit
WHISPER := $(PATCHKIT) -r patches/whisper.cpp
LLAMA := $(PATCHKIT) -r patches/llama.cpp

.PHONY: demo transcribe openvino cuda kernels gpu test quick lint check

DEMO_PATCHES := openvino-gelu-modes openvino-geglu-tanh

demo: .venv/openvino.installed
	@printf '\n== 1/4 Fetch whisper.cpp v1.8.5, and apply our patches in vendor/whisper.cpp\n'
	@$(WHISPER) apply
	@printf '\n== 2/4 Check that every hunk fits, and belongs to one pull request\n'
	@$(WHISPER) check
	@printf '\n== 3/4 Make a git branch for each pull request\n'
	@$(WHISPER) split
	@printf '\n== 4/4 Build ggml without and with the patches, and hold both against float64 (minutes, the first time)\n'
	@$(WHISPER) verify --no-record --backend openvino $(DEMO_PATCHES)

# Stock and patched whisper.cpp both transcribe a recording. It downloads PyTorch and openai/whisper-tiny.
transcribe: .venv/whisper.installed
	$(WHISPER) verify --no-record --backend cpu --case transcribe

openvino: .venv/openvino.installed
	$(LLAMA) verify --backend openvino
	$(WHISPER) verify --backend openvino

cuda: .venv/cuda.installed
	$(WHISPER) verify --backend cuda --build-only

test: lint
	$(BIN)/pytest

quick: .venv/dev.installed
	$(BIN)/pytest -m "not slow and not thorough"

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check: .venv/verify.installed
	for registry in patches/*/; do $(PATCHKIT) -r $$registry check || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that a target installs only what it uses.
.PRECIOUS: .venv/%.installed
.venv/%.installed: pyproject.toml | $(BIN)/python
	@echo "Installing patchkit[$*] into .venv"
	@$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
