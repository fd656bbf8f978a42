PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
BASIC := .venv/.basic
READY := .venv/.installed

.PHONY: install demo test test-all test-families test-gpu test-package lint docs benchmark

install: $(READY)

# All that training needs. Tests and tools, with pyworld's compiler step, come only on top of it.
$(BASIC): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

$(READY): $(BASIC)
	$(BIN)/pip install --quiet --editable ".[audio,dev,fonts,onnx,wandb,world]"
	touch $@

demo: $(BASIC)
	$(BIN)/pl-gans demo

test: $(READY)
	$(BIN)/pytest -n 2 -m "not slow and not gpu"

test-all: $(READY)
	$(BIN)/pytest -n 2

test-families: $(READY)
	ALL_FAMILIES=1 $(BIN)/pytest -n 2 -k compiled_equals_eager

test-gpu: $(READY)
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks training --device cuda --no-compiled
	$(BIN)/python -m benchmarks precisions --device cuda
	$(BIN)/python -m benchmarks using --device cuda

test-package:
	.ci/check-package

docs: $(READY)
	$(BIN)/mkdocs build

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(READY)
	$(BIN)/python -m benchmarks
