PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint docs bench

demo: .venv/installed
	$(BIN)/python tools/demo.py

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -m "not slow" --ignore tests/with_torch --ignore tests/with_ray

# torch and Ray get an environment of their own, so that `make test` shows that nothing else needs them.
test-all: test .venv-all/installed
	$(BIN)/python -m pytest -q -m slow --ignore tests/with_torch --ignore tests/with_ray
	tools/loopback .venv-all/bin/python -m pytest -q tests/with_torch tests/with_ray

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict --site-dir build/site

# Each peer that needs one gets an environment of its own. One that cannot be installed shows as such in the table.
PEERS := main tensorflow mindspore paddle
PACKAGES_main := -e '.[vision]' matplotlib psutil 'ray[data]' spdl==0.8.* torch==2.13.0
PACKAGES_tensorflow := tensorflow-cpu==2.22.*
PACKAGES_mindspore := mindspore==2.10.0 numpy==1.26.4
PACKAGES_paddle := paddlepaddle==3.3.1 setuptools

bench: $(PEERS:%=.venv-bench/%/installed)
	tools/loopback .venv-bench/main/bin/python tools/benchmark.py --json build/bench/figures.json --chart docs/speed.png

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@

.venv-all/installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q -e '.[dev,ray,torch]' torch==2.13.0
	touch $@

.venv-bench/%/installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	-$(@D)/bin/python -m pip install -q $(PACKAGES_$*) && touch $@
