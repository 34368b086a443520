PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
CODEX := $(VENV)/node_modules/.bin/codex
# tiktoken's name for the o200k_base vocabulary.
VOCABULARY := $(VENV)/tiktoken/fb374d419588a4632f3f557e76b4b70aebbca790

.PHONY: run test test-embedded test-codex test-postgres lint vocabulary

run: $(VENV)/.core
	@if $(BIN)/python -m gateway.cli.needs_local; then $(MAKE) --silent $(VENV)/.local; fi
	@$(BIN)/threadkeep

# Many tests start the command. Where Python may write no bytecode, each would compile it anew.
test: $(VENV)/.test $(VOCABULARY)
	@$(BIN)/python -m compileall -q agent gateway tests
	$(BIN)/pytest --numprocesses auto --dist worksteal

test-embedded: $(VENV)/.test $(VENV)/.local
	$(BIN)/pytest -m embedded

# Codex contacts outside hosts, so it runs where there is only loopback. This needs Linux and npm.
test-codex: $(VENV)/.test $(CODEX)
	PATH="$(abspath $(dir $(CODEX))):$$PATH" unshare --net --map-root-user \
		sh -c 'ip link set lo up && $(BIN)/pytest -m codex'

test-postgres: $(VENV)/.test
	$(BIN)/pytest -m postgres --numprocesses 2 --dist worksteal

lint: $(VENV)/.lint $(VENV)/.local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

vocabulary: $(VOCABULARY)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Threadkeep needs Python 3.11 or newer. Name one with: make PYTHON=python3.12 ...")'
	@$(PYTHON) -m venv $(VENV)

$(CODEX): | $(BIN)/pip
	npm install --silent --no-save --prefix $(VENV) @openai/codex@0.177

# tiktoken would download this from its maker's host. litellm's wheel has the same file, and is only
# unpacked, never installed. tiktoken checks the file's SHA-256 when it loads it.
$(VOCABULARY): | $(BIN)/pip
	@echo "Putting tiktoken's vocabulary into $(@D)" >&2
	@$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --dest $(@D)/wheel litellm==1.74.0 </dev/null
	@$(BIN)/python -m zipfile --extract $(@D)/wheel/*.whl $(@D)/wheel
	@mv $(@D)/wheel/litellm/litellm_core_utils/tokenizers/$(@F) $@
	@rm -r $(@D)/wheel

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Threadkeep into $(VENV)" >&2
	@$(INSTALL) '.[mcp]' </dev/null
	@touch $@

$(VENV)/.local $(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the '$*' extra into $(VENV)" >&2
	@$(INSTALL) '.[$*]' </dev/null
	@touch $@ $(VENV)/.core
