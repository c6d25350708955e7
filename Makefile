# Each target sets up .venv from the tested versions in constraints.txt first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/lit-qd fit --config configs/quickstart.yaml

test: .venv/.installed
	$(BIN)/pytest -q -n auto --maxprocesses=4

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
