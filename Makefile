# `make demo` and `make test` set up all that they need, in $(VENV).

VENV ?= .venv
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
PYTEST_FLAGS ?= -n 2

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
HAS_OPENCL := $(BIN)/python -c 'from kernelwright.backends import open_device; open_device("opencl")' 2>/dev/null
DEMO := build/demo
SHOT := build/screenshot
CHROMIUM ?= chromium

.PHONY: demo screenshot test lint clean

demo: $(VENV)/.installed
	rm -rf $(DEMO)
	$(BIN)/kernelwright devices
	$(BIN)/kernelwright tune demo --device cpu --budget 35s --tables $(DEMO)
	$(BIN)/python examples/demo_gains.py cpu $(DEMO)
	$(BIN)/python examples/demo.py cpu $(DEMO)
	@if $(HAS_OPENCL); then set -ex; \
		$(BIN)/kernelwright tune demo --device opencl --only fsrcnn.x3 --budget 20s --tables $(DEMO); \
		$(BIN)/python examples/demo_gains.py opencl $(DEMO); \
		$(BIN)/python examples/demo.py opencl $(DEMO); \
	fi
	$(BIN)/kernelwright report --tables $(DEMO) --out $(DEMO)/report.html

# Remakes the README's picture from a real run. It needs Chromium, and an idle machine for two minutes.
screenshot: $(VENV)/.installed
	rm -rf $(SHOT)
	$(BIN)/kernelwright tune demo --device cpu --budget 90s --tables $(SHOT)
	$(BIN)/kernelwright report --tables $(SHOT) --out $(SHOT)/report.html
	$(CHROMIUM) --headless --disable-gpu --hide-scrollbars --no-first-run --disable-background-networking \
		--host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=$(SHOT)/browser \
		$(if $(filter 0,$(shell id -u)),--no-sandbox) \
		--window-size=1240,1250 --screenshot=docs/report.png "$(abspath $(SHOT))/report.html"

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "kernelwright needs Python 3.11 or later; name one with PYTHON=" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	@$(HAS_OPENCL) || { echo "There is no OpenCL driver here, so the pocl extra supplies one."; \
		$(INSTALL) --editable '.[pocl]' || echo "It is not available for this machine: going on with C alone."; }
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(INSTALL) --editable '.[$*]'
	@touch $@
