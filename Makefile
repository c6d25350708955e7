# Each target first installs what it needs into .venv, at the tested versions in constraints.txt.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
endif
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint
# Two pips must not write to one environment at once.
.NOTPARALLEL:

demo: .venv/.demo
	$(BIN)/lit-qd fit --config configs/quickstart.yaml

test: .venv/.test
	$(BIN)/pytest -q -n auto --maxprocesses=4

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/.demo: pyproject.toml constraints.txt | .venv/.created
	$(INSTALL) --editable .
	touch $@

# From Python 3.13 on, the `control` extra leaves dm_control itself to the second line. See docs/install.md.
.venv/.test: pyproject.toml constraints.txt | .venv/.created
	$(INSTALL) --editable ".[test]"
	$(INSTALL) --no-deps dm_control
	touch $@

.venv/.lint: pyproject.toml constraints.txt | .venv/.created
	$(INSTALL) --editable ".[lint]"
	touch $@

.venv/.created:
	@"$(PYTHON)" -c "import sys; sys.exit(not (3, 12) <= sys.version_info < (3, 15))" || { \
	  echo "lit_qd needs Python 3.12 to 3.14, since h5py has no build for 3.15. Install 3.14, or name another, as in: make demo PYTHON=python3.13" >&2; exit 1; }
	test -x $(BIN)/pip || "$(PYTHON)" -m venv .venv
	touch $@
