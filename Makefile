PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/.installed

.PHONY: demo test test-gpu bench-gpu test-oldest lint docs install

demo: $(INSTALLED)
	$(BIN)/lightning-tpauc fit --config digits --then_test true

test: $(INSTALLED)
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

test-gpu: $(INSTALLED)
	$(BIN)/python -m pytest -q tests/devices tests/ranks --device cuda

# Give CIFAR=DIR.
bench-gpu: $(INSTALLED)
	$(BIN)/python -m benchmarks --device cuda $(if $(CIFAR),--cifar "$(CIFAR)")

# Give PYTHON=python3.10.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --constraint .ci/oldest.txt --editable ".[dev]"
	.venv-oldest/bin/python -m pytest -q -n 2 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/mkdocs build

install: $(INSTALLED)

$(INSTALLED): pyproject.toml setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
