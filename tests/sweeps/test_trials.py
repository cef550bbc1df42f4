"""Sweeps whose trials have their own processes, as on Ray, but whose hosts are in this one."""

import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import raylearn
from raylearn.__main__ import main
from raylearn.config.layers import Layers
from raylearn.policy.scoring import score_run
from raylearn.runtime.local import LocalRuntime
from raylearn.store.run_folder import RunFolder
from raylearn.sweeps import pool
from raylearn.sweeps import trial as trial_program
from tests.case_envs import Sign
from tests.helpers import ROOT, latest, toy

pytestmark = pytest.mark.usefixtures("sweeps_locally")
HERE = "tests.sweeps.test_trials"
BRIEF = ["algorithm=a3c", "stop.steps=200", "evaluation.episodes=2", "evaluation.confirm_steps=0"]


def trials(folder):
    return json.loads((folder / "sweep.json").read_text())["trials"]


def test_it_ranks_on_one_env_and_on_episodes_of_its_own(tmp_path, capsys):
    words = ["sweep", "--env", "tests.case_envs:Side", *BRIEF, "stop.steps=2000", f"output={tmp_path}"]
    words += ["learner.lr=0,1e-2"]
    assert main([*words, "--seeds", "2"]) == 0
    ranking = (tmp_path / "ranking.md").read_text()
    assert ranking in capsys.readouterr().out
    first, second = ([cell.strip() for cell in line.split("|")] for line in ranking.splitlines()[2:])
    assert (first[1:3], first[5], second[1:3]) == (["1", "0.01"], "2 finished", ["2", "0"])
    assert raylearn.load_config(tmp_path / "best.yaml").learner.lr(0) == 0.01
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert [latest(run)["config"]["seed"] for run in sorted(tmp_path.glob("*lr_0.01*"))] == [0, 1]
    untrained = trials(tmp_path)[0]
    assert score_run(str(tmp_path / untrained["folder"]), episode_count=30).scores != untrained["scores"]
    assert main([*words, "stop.steps=2e3", "--seeds", "2"]) == 0
    assert main([*words, "stop.steps=400"]) == 2
    assert "other fixed settings" in capsys.readouterr().err


def test_a_run_that_is_scored_anew_plays_the_episodes_of_its_verdict(train):
    result = train("CartPole-v1", *BRIEF, "seed=3")
    job = trial_program.Job(str(result.path), Layers(), False, None, None, None, part_count=2)
    episodes = trial_program._scored_anew(job, trial_program.TrialOutcome()).scorecard.episodes
    assert [each.seed for each in episodes] == [each.seed for each in result._verdict.best.episodes[:2]]


def test_it_outlives_failures_and_names_no_winner_across_envs(tmp_path, capsys):
    words = ["sweep", "--env", "tests.case_envs:Sign", *BRIEF, "env.kwargs.prize=0,false,.nan"]
    words += ["env.kwargs.database=postgres://me:hunter2@host/db"]  # which config.yaml does not hold
    assert main([*words, f"output={tmp_path}"]) == 0
    printed = capsys.readouterr().out
    assert ("No best run is named" in printed, "Best run" in printed) == (True, False)
    assert [trial["status"] for trial in trials(tmp_path)] == ["finished", "finished", "failed"]
    assert not (tmp_path / "best.yaml").exists()


def test_thresholds_are_remembered_and_stopped_runs_stay_usable_at_a_uri(tmp_path):
    words = ["sweep", "--env", "tests.case_envs:Side", *BRIEF, "stop.steps=8000", "evaluation.every_steps=500"]
    words += ["deterministic=true", "--early-stop", f"output=local://{tmp_path}"]
    assert main([*words, "learner.lr=1e-2,1e-2"]) == 0
    assert main([*words, "learner.lr=1e-2,0"]) == 0
    best, worst = trials(tmp_path)
    assert (best["status"], worst["status"]) == ("finished", "stopped early") and len(worst["scores"]) > 1
    assert latest(tmp_path / worst["folder"])["steps"] < 4000


class Troubled(Sign):
    """In a trial's process, after 600 steps of one copy, it does what its name says, but only once."""

    def __init__(self, trouble, folder, sweep_id):
        super().__init__()
        self.trouble, self.marker, self.sweep_id, self.steps = trouble, Path(folder) / trouble, sweep_id, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 600 and (self.trouble == "hang" or not self.marker.exists()):
            is_main = threading.current_thread() is threading.main_thread()
            self.marker.write_text(f"{is_main} {os.environ['OMP_NUM_THREADS']} {os.environ['CUDA_VISIBLE_DEVICES']!r}")
            if self.trouble == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.trouble == "ctrl_c":
                os.kill(self.sweep_id, signal.SIGINT)
            if self.trouble == "hang_deeply":
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            time.sleep(10**6)
        return super().step(action)


def troubled(folder, trouble):
    kwargs = f"env.kwargs={{trouble: {trouble}, folder: {folder}, sweep_id: {os.getpid()}}}"
    return ["sweep", "--env", f"{HERE}:Troubled", kwargs, *BRIEF, "stop.steps=16000", f"output={folder}/sweep"]


def test_a_trial_that_is_lost_is_resumed_and_uses_what_it_reserved(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pool, "_RETRY_SECONDS", 0)
    monkeypatch.setenv("OMP_NUM_THREADS", "32")
    assert main(troubled(tmp_path, "die")) == 0
    assert "will be resumed: its process or node died" in capsys.readouterr().err
    assert (tmp_path / "die").read_text() == "True 1 ''"


@pytest.mark.parametrize("trouble", ["hang", "hang_deeply"])
def test_the_timeout_applies_to_trials(tmp_path, capsys, trouble):
    limits = ["faults.timeout_seconds=1", "faults.max_restarts=0", f"ray.wait_seconds={60 if trouble == 'hang' else 1}"]
    assert main([*troubled(tmp_path, trouble), *limits]) == 1
    assert "no answer for" in capsys.readouterr().err


def test_ctrl_c_saves_the_running_trials(tmp_path):
    assert main(troubled(tmp_path, "ctrl_c")) == 130
    (trial,) = trials(tmp_path / "sweep")
    assert trial["status"] == "open"
    assert latest(tmp_path / "sweep" / trial["folder"])["steps"] > 0


def test_a_driver_without_cpus_says_why_a_path_cannot_work(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(LocalRuntime, "driver_resources", lambda _: {})
    monkeypatch.setattr(LocalRuntime, "can_grow", lambda _: True)
    assert main(["sweep", "--env", toy("Bandit"), *BRIEF, f"output={tmp_path}"]) == 2
    assert "needs 1 CPU, and Ray has 0 on this node. With a path" in capsys.readouterr().err


def test_a_sweep_of_format_1_is_scored_again_and_not_trained_again(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored_runs/v2/sweep", tmp_path / "sweep")
    before = {path: path.read_bytes() for path in folder.glob("*/checkpoints/*.safetensors")}
    words = ["--env", toy("Bandit"), "algorithm=a3c", "stop.steps=2e2", "model.hidden=[4],[8]", "--episodes", "3"]
    assert main(["sweep", *words, f"output={folder}"]) == 0
    assert [(trial["status"], len(trial["scores"])) for trial in trials(folder)] == [("finished", 3)] * 2
    assert before == {path: path.read_bytes() for path in folder.glob("*/checkpoints/*.safetensors")} != {}


def test_no_winner_is_named_while_a_run_is_locked(tmp_path, capsys):
    words = ["sweep", "--env", toy("Bandit"), *BRIEF, "faults.max_restarts=0", f"output={tmp_path}"]
    words += ["learner.lr=0,1e-2"]
    with RunFolder(tmp_path / "001-lr_0.01-seed_0").claimed():
        assert main(words) == 1
    assert "1 of 2 runs are left for later" in capsys.readouterr().err
    assert [trial["status"] for trial in trials(tmp_path)] == ["finished", "open"]
    assert not (tmp_path / "best.yaml").exists()
    assert main(words) == 0
    assert [(trial["status"], trial["error"]) for trial in trials(tmp_path)] == [("finished", "")] * 2


@pytest.mark.parametrize(
    ("scheme", "gpus_in_all", "torch_can_use_it", "reserved"),
    [("", 1, False, 0), ("local://", 1, False, 0), ("", 3, False, 0), ("", 1, True, 1), ("local://", 3, False, 1)],
)
def test_trials_take_turns_only_at_a_gpu_that_they_can_use(
    tmp_path, monkeypatch, scheme, gpus_in_all, torch_can_use_it, reserved
):
    entries = []
    monkeypatch.setattr(LocalRuntime, "driver_resources", lambda _: {"CPU": 2, "GPU": 1})
    monkeypatch.setattr(LocalRuntime, "gpus", lambda _: gpus_in_all)
    monkeypatch.setattr("torch.cuda.is_available", lambda: torch_can_use_it)
    monkeypatch.setattr(pool.Pool, "run", lambda _, given: entries.extend(given))
    main(["sweep", "--env", f"{HERE}:Pictures", "stop.steps=1e5", "--seeds", "2", f"output={scheme}{tmp_path}"])
    assert [entry.placement.resources.get("GPU", 0) for entry in entries] == [reserved] * 2


class Pictures(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (48, 48, 3), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(0, 256, (48, 48, 3), np.uint8), {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}
