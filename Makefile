PYTHON ?= python3
OLDEST_PYTHON ?= python$(shell sed -n 's/^python_requires = >=//p' setup.cfg)
NEWEST_PYTHON ?= $(shell bash -c 'compgen -c python3.' | grep -x 'python3\.[0-9]*' | sort -V | tail -1)
BIN := .venv/bin

.PHONY: demo test test-slow test-all test-peers test-gpu test-oldest test-newest check-resolves lint docs bench bench-scaling

demo: .venv/installed
	$(BIN)/python tools/demo.py

PYTEST := -m pytest -q -n 2 --dist loadfile --ignore-glob 'tests/with_*'

test: .venv/installed-dev
	$(BIN)/python $(PYTEST) -m "not slow"

# torch, Ray and the clouds' clients have their own environment, so that the other tests show that nothing needs them.
test-slow: .venv/installed-dev .venv-all/installed
	$(BIN)/python $(PYTEST) -m slow
	tools/loopback .venv-all/bin/python -m pytest -q tests/with_torch
	tools/loopback .venv-all/bin/python -m pytest -q tests/with_ray
	tools/loopback .venv-all/bin/python -m pytest -q tests/with_clouds

test-all: test test-slow

# It needs a CUDA device, and a build of torch for that.
test-gpu: .venv-all/installed
	.venv-all/bin/python -m pytest -q tests/with_gpu
	.venv-all/bin/python tools/device_benchmark.py

# The quick tests on the oldest Python with every version floor in setup.cfg, and on the newest Python.
test-oldest test-newest: test-%: .venv-%/installed
	.venv-$*/bin/python $(PYTEST) -m "not slow"

# The extras must install beside the Hugging Face libraries, which set upper bounds.
check-resolves: $(BIN)/uv
	$(BIN)/uv pip install -q --dry-run -p .venv '.[ray,remote,tokenizers,vision]' 'transformers>=5' 'datasets>=5'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict --site-dir build/site

# Each peer that needs one gets an environment of its own. One that cannot be installed shows as such in the table.
PEERS := main grain tensorflow mindspore paddle
PACKAGES_main := -e '.[tokenizers,vision]' datasets==5.2.* matplotlib polars==2.2.* psutil 'ray[data]' spdl==0.8.* torch==2.13.0 \
	tokenizers==0.23.* webdataset==1.0.*
PACKAGES_grain := grain==0.2.* pyarrow
PACKAGES_tensorflow := tensorflow-cpu==2.22.*
PACKAGES_mindspore := mindspore==2.10.0 numpy==1.26.4
PACKAGES_paddle := paddlepaddle==3.3.1 setuptools

RELEASE := 808ad97
BENCH := tools/loopback .venv-bench/main/bin/python

bench: $(PEERS:%=.venv-bench/%/installed) build/bench/gpt2/tokenizer.json
	$(BENCH) tools/benchmark.py --release $(RELEASE) --json build/bench/figures.json --chart docs/speed.png

bench-scaling: .venv-bench/main/installed
	$(BENCH) tools/workers_benchmark.py --chart docs/scaling.png

build/bench/gpt2/tokenizer.json: | .venv-bench/main/installed
	HF_HUB_DISABLE_TELEMETRY=1 .venv-bench/main/bin/hf download openai-community/gpt2 $(@F) --local-dir $(@D)

# MindSpore and Paddle each have an environment of their own, as MindSpore needs NumPy 1.
test-peers: .venv-peers/mindspore/installed .venv-peers/paddle/installed
	tools/loopback .venv-peers/mindspore/bin/python -m pytest -q tests/with_peers/mindspore
	tools/loopback .venv-peers/paddle/bin/python -m pytest -q tests/with_peers/paddle

.venv-peers/mindspore/installed: ARROW := 'pyarrow==21.*'  # the newest refuses NumPy 1
.venv-peers/%/installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q -e '.[vision]' hypothesis psutil pytest pytest-timeout $(PACKAGES_$*) $(ARROW)
	touch $@

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@

.venv-all/installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q -e '.[dev,dev-clouds,dev-trainers,ray,torch]' torch==2.13.0
	touch $@

$(BIN)/uv: | .venv/installed
	$(BIN)/python -m pip install -q uv

# The floors are frozen before the test tools are installed, so that no tool can raise one. Those of torch and Ray
# are left out, as torch takes several GB: after changing them, run tests/with_torch and tests/with_ray on them by hand.
.venv-oldest/installed: setup.cfg | $(BIN)/uv
	$(BIN)/uv venv -q --clear -p $(OLDEST_PYTHON) $(@D)
	$(BIN)/uv pip install -q -p $(@D) --resolution lowest-direct -e '.[remote,tokenizers,vision]'
	$(BIN)/uv pip freeze -q -p $(@D) --exclude-editable > $(@D)/floors.txt
	$(BIN)/uv pip install -q -p $(@D) -c $(@D)/floors.txt -e '.[dev]'
	touch $@

.venv-newest/installed: setup.cfg | $(BIN)/uv
	$(BIN)/uv venv -q --clear -p $(NEWEST_PYTHON) $(@D)
	$(BIN)/uv pip install -q -p $(@D) -e '.[dev]'
	touch $@

.venv-bench/%/installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	-$(@D)/bin/python -m pip install -q $(PACKAGES_$*) && touch $@
