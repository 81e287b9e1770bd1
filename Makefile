PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: install demo test unit-test lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/attnrl train -m experiment=demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

unit-test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not integration and not slurm"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
