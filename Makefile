# `make demo` sets up and trains; `make test` sets up and runs the tests.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# A command prefix for everything that starts Ray, such as a network sandbox.
SANDBOX ?=

.PHONY: demo test quick lint docs benchmark

demo: $(VENV)/.installed
	$(SANDBOX) $(BIN)/python -m raylearn.train configs/cartpole_dqn.yaml

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(SANDBOX) $(BIN)/python -m pytest -q -m "not alone" -n 2 --dist worksteal
	$(SANDBOX) $(BIN)/python -m pytest -q -m alone

# The numerics, the settings, the flows and the stored formats. No Ray, and little learning.
QUICK = api config core dataflow learning models replay rollout store/test_stored_runs.py training/test_runs.py \
	algorithms/test_dqn.py algorithms/test_ppo.py exploration/test_contract.py test_docs.py
quick: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -m "not alone" -n 2 --dist worksteal $(addprefix tests/,$(QUICK))

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the reference at the end of docs/configuration.md from the schema.
docs: $(VENV)/.installed
	sed '/^## Every setting/q' docs/configuration.md > docs/configuration.new
	{ echo; $(BIN)/python -m raylearn.train --settings; } >> docs/configuration.new
	mv docs/configuration.new docs/configuration.md

benchmark: $(VENV)/.installed-dev .venv-peers/.installed-peers
	$(SANDBOX) $(BIN)/python benchmarks/speed.py --peers .venv-peers/bin/python
	$(SANDBOX) $(BIN)/python benchmarks/latency.py --peers .venv-peers/bin/python

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ $(VENV)/.installed

.venv-peers/.installed-peers: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@
