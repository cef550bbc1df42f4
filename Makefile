# `make demo` sets up and trains; `make test` sets up and runs the tests.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# A command prefix for everything that starts Ray, such as a network sandbox.
SANDBOX ?=
# A command prefix for work that should get only the CPU time that is left over.
IDLE = $(if $(shell command -v chrt),chrt --idle 0,nice -n 19)

.PHONY: demo test test-ray test-patient test-slow test-lowest quick lint docs benchmark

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
	OMP_NUM_THREADS=1 $(SANDBOX) $(BIN)/python -m pytest -q -m "slow and not ray" -n 2 --dist worksteal --timeout 1200
	$(SANDBOX) $(BIN)/python -m pytest -q -m "slow and ray"

# Short trainings of every algorithm, on Ray too, their exports, and one use of each extra. These run at the lowest
# versions that pyproject.toml allows, which have wheels only for Python 3.11.
LOWEST = runtime/test_on_ray.py::test_deterministic_runs_agree_on_ray_and_locally \
	algorithms/test_xqc.py::test_the_exported_policy_acts_as_the_loaded_one \
	policy/test_commands.py \
	policy/test_sets.py::test_evaluate_load_policy_and_onnx_agree_at_any_size \
	policy/test_handover.py::test_the_report_tells_where_the_policy_wins_and_loses_and_keeps_secrets \
	logs/test_reading.py \
	store/test_stored_runs.py \
	store/test_uri.py::test_train_resume_and_evaluate_on_s3 \
	agents/test_training.py::test_agents_that_come_and_go_are_trained_by_every_flow \
	envs/test_atari.py::test_learning_sees_lives_and_clipped_rewards_but_scores_are_whole_games \
	envs/test_envpool.py::test_the_seed_of_a_reset_decides_the_episodes \
	training/test_datasets.py::test_raw_atari_frames_are_preprocessed \
	exploration/test_contract.py::test_seeds_repeat_and_state_continues
test-lowest: .venv-lowest/.installed
	$(SANDBOX) .venv-lowest/bin/python -m pytest -q --disable-warnings $(addprefix tests/,$(LOWEST))

# The numerics, the settings, the flows and the stored formats. No Ray, and little learning.
QUICK = api config core dataflow learning models replay rollout store/test_stored_runs.py training/test_runs.py \
	algorithms/test_dqn.py algorithms/test_ppo.py exploration/test_contract.py test_docs.py
quick: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -m "not ray and not slow" -n 2 --dist worksteal $(addprefix tests/,$(QUICK))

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

# That PyTorch comes from PyPI with CUDA's libraries, so on Linux this takes about 9 GB.
.venv-lowest/.installed: pyproject.toml constraints.txt tests/lower_bounds.py | $(VENV)/.installed-dev
	$(PYTHON) -m venv --clear --without-pip .venv-lowest
	$(PYTHON) tests/lower_bounds.py > .venv-lowest/pins.txt
	grep -E '^(pytest|pytest-timeout|moto)==' constraints.txt >> .venv-lowest/pins.txt
	$(BIN)/uv pip install -q --no-cache --python .venv-lowest/bin/python -r .venv-lowest/pins.txt -e . 'moto[server]' pandas
	touch $@

.venv-peers/.installed-peers: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@
