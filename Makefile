PYTHON ?= python3
BIN := .venv/bin
PATCHKIT := $(BIN)/patchkit
WHISPER := $(PATCHKIT) -r patches/whisper.cpp
LLAMA := $(PATCHKIT) -r patches/llama.cpp

.PHONY: test quick lint check

test: lint
	$(BIN)/pytest

quick: .venv/dev.installed
	$(BIN)/pytest -m "not slow"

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
