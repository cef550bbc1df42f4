# `make demo` sets up and trains; `make test` sets up and runs the tests.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# A command prefix for everything that starts Ray, such as a network sandbox.
SANDBOX ?=
# A command prefix for work that should get only the CPU time that is left over.
IDLE = $(if $(shell command -v chrt),chrt --idle 0,nice -n 19)

.PHONY: demo test test-ray test-patient test-slow quick lint docs benchmark

demo: $(VENV)/.installed
	$(SANDBOX) $(BIN)/python -m raylearn.train configs/cartpole_dqn.yaml

# Ray's tests often wait, and the patient ones run in those gaps.
test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(SANDBOX) $(BIN)/python -m pytest -q -m "not ray and not patient and not slow" -n 2 --dist worksteal
	$(MAKE) --no-print-directory --jobs=2 test-ray test-patient

test-ray: $(VENV)/.installed-dev
	$(SANDBOX) $(BIN)/python -m pytest -q -m "ray and not slow"

test-patient: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(IDLE) $(SANDBOX) $(BIN)/python -m pytest -q -m "patient and not slow" -n 2 --dist worksteal --timeout 1200

test-slow: $(VENV)/.installed-dev
	$(SANDBOX) $(BIN)/python -m pytest -q -m slow

# The numerics, the settings, the flows and the stored formats. No Ray, and little learning.
QUICK = api config core dataflow learning models replay rollout store/test_stored_runs.py training/test_runs.py \
	algorithms/test_dqn.py algorithms/test_ppo.py exploration/test_contract.py test_docs.py
quick: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -m "not ray" -n 2 --dist worksteal $(addprefix tests/,$(QUICK))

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
	$(SANDBOX) $(BIN)/python benchmarks/latency.py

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
