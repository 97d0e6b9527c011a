PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/.installed
DEVICE ?= cuda
GPU_BIN := $(if $(WHEELS),$(subst .venv,.venv-offline,$(BIN)),$(BIN))
GPU_INSTALLED := $(if $(WHEELS),.venv-offline/.installed,$(INSTALLED))

.PHONY: demo test test-slow wheels test-gpu bench-gpu test-oldest test-wheel lint docs install

demo: .venv/.base
	$(BIN)/lightning-tpauc fit --config digits --then_test true

test: $(INSTALLED)
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m slow

# For a node without a network: `make wheels WHEELS=DIR` elsewhere, and then the two below with the same WHEELS.
wheels:
	$(PYTHON) .ci/offline.py download "$(WHEELS)"

test-gpu: $(GPU_INSTALLED)
	$(GPU_BIN)/python -m pytest -q tests/devices tests/ranks --device $(DEVICE)

# Give CIFAR=DIR.
bench-gpu: $(GPU_INSTALLED)
	$(GPU_BIN)/python -m benchmarks --device $(DEVICE) $(if $(CIFAR),--cifar "$(CIFAR)")

.venv-offline/.installed: pyproject.toml setup.cfg
	$(PYTHON) .ci/offline.py install "$(WHEELS)"
	touch $@

# Give PYTHON=python3.10.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --constraint .ci/oldest.txt --editable ".[dev]"
	.venv-oldest/bin/python -m pytest -q -n 2 --dist worksteal

test-wheel:
	$(PYTHON) .ci/wheel.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/mkdocs build

install: $(INSTALLED)

.venv/.base: pyproject.toml setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(INSTALLED): pyproject.toml setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.base
