PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/python tools/demo.py

test: .venv/installed-dev
	$(BIN)/python -m pytest -q

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The peers get an environment of their own, so that the tests never depend on them.
bench: .venv-bench/installed
	.venv-bench/bin/python tools/benchmark.py

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@

.venv-bench/installed: setup.cfg
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install -q -e . psutil torch==2.13.0
	touch $@
