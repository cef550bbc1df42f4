"""A resume checks first and writes after, and touches only files that raylearn named."""

import json
import os
import shutil

import numpy as np
import pytest
import torch

import raylearn
from raylearn import InputError, TrainingError
from raylearn.config.schema import Config
from raylearn.settings.base import FIXED, REFILLS_REPLAY, RESETS_BEST
from raylearn.store import tensor_file
from raylearn.store.checkpoints import Checkpoints
from tests.helpers import fresh_mean, latest, make_plan, resume, rows, toy, untidy, weights_of
from tests.toy_envs import Bandit

LEARN = ["stop.steps=3008", "rollout.block_steps=256"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_after_fine_tuning_best_is_of_the_new_task(train, capsys):
    result = resume(train(untidy("Staged"), *LEARN), "env.kwargs.stage=2", "stop.steps=8000")
    assert result.summary["best_score"] == fresh_mean(result.path) == 0.5
    assert fresh_mean(result.path, checkpoint="best-until-step-3008", overrides=["env.kwargs.stage=1"]) == 1
    assert "starts afresh, because env.kwargs changed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "refills", "resets"),
    [
        ("learner.gamma=0.5", True, False),
        ("env.reward_scale=2", True, False),
        ("env.clip_rewards=true", True, False),
        ("dqn.n_step=1", True, False),
        ("exploration.type=rnd", True, False),
        ("env.wrappers=[RecordEpisodeStatistics]", True, True),
        (f"env.id={toy('Lottery')}", True, True),
        ("evaluation.max_episode_steps=5", False, True),
        ("evaluation.episodes=0", False, True),
        ("learner.lr=1e-4", False, False),
        ("seed=1", False, False),
    ],
)
def test_what_a_change_makes_stale(train, capsys, override, refills, resets):
    result = resume(train(toy("Bandit"), "stop.steps=256"), override, "stop.steps=512")
    assert result.summary["replay_size"] == (256 if refills else 512)
    assert ("Replay refills" in capsys.readouterr().err) == refills
    assert bool(list(result.path.glob("checkpoints/best-until-*"))) == resets


def test_every_setting_of_the_env_says_what_changing_it_invalidates():
    env = Config.sections()["env"]
    marked = {name for mark in (FIXED, REFILLS_REPLAY, RESETS_BEST) for name in env.marked(mark)}
    harmless = {"schedules", "step_seconds", "episode_steps", "python"}  # none changes what is stored
    assert marked == {*env.model_fields} - harmless


def test_files_of_the_users_are_neither_read_nor_deleted(train):
    result = resume(train(toy("Bandit"), *LEARN, "checkpoint.keep=2"), "stop.steps=4000")
    folder = result.path / "checkpoints"
    for name in ("step-3008-keep", "step-3008", "step-000000003008 copy", "step-000000009999"):
        shutil.copy(folder / "step-000000003008.safetensors", folder / f"{name}.safetensors")
    shutil.copytree(folder / "replay-000002", folder / "replay-000002.bak")
    for name in ("checkpoints/replay-000002/notes.txt", ".draft.partial"):
        (result.path / name).write_text("mine")
    with (result.path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"note": "mine"}\n17\nplain words\n')
    own = {"config.yaml", "metrics.jsonl", "summary.json", "best.safetensors", "step-000000003008.safetensors"}
    theirs = {
        path: content
        for path, content in contents(result.path).items()
        if path.name not in own and (path.parent.name != "replay-000002" or path.suffix == ".txt")
    }
    summary = raylearn.run({"output": result.path, "stop.steps": 4256}, resume=True).summary
    assert (summary["replay_size"], summary["episodes"]) == (4256, 4256)
    assert theirs.items() <= contents(result.path).items()
    assert '{"note": "mine"}\n17\nplain words\n' in (result.path / "metrics.jsonl").read_text()


def test_checkpoints_are_ordered_by_number(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.folder.mkdir()
    for steps in (9 * 10**11, 10**12):
        checkpoints.save({"steps": steps, "flow": {}}, keep=1)
    assert checkpoints.latest()["steps"] == 10**12
    assert len(list(checkpoints.folder.iterdir())) == 1


@pytest.mark.parametrize("damage", ["manifest", "best", "config"])
def test_a_damaged_file_is_done_without(train, capsys, damage):
    run = train(toy("Bandit"), *LEARN).path
    if damage == "best":
        shutil.copy(run / "checkpoints/step-000000003008.safetensors", run / "checkpoints/best.safetensors")
    else:
        os.truncate(
            run / {"config": "config.yaml", "manifest": "checkpoints/replay-000001/manifest.safetensors"}[damage], 0
        )
    summary = raylearn.run({"output": run, "stop.steps": 3264}, resume=True).summary
    assert summary["replay_size"] == (256 if damage == "manifest" else 3264)
    assert summary["best_score"] == 1
    assert capsys.readouterr().err.count("Warning") == 1


def test_a_folder_that_is_removed_ends_the_run_with_a_true_message(train):
    class Remover(raylearn.Callback):
        def on_metrics(self, row):
            shutil.rmtree(train.folder / "run-0", ignore_errors=True)

    with pytest.raises(TrainingError, match="was removed while the run was training"):
        train(toy("Bandit"), "stop.steps=1e9", callbacks=[Remover()])


class Projection(torch.nn.Module):
    """Random in a buffer, and in a plain attribute."""

    def __init__(self, space):
        super().__init__()
        self.register_buffer("matrix", torch.randn(1, 8))
        self.shift = torch.tensor(np.random.randn(8), dtype=torch.float32) + torch.randn(8)

    def forward(self, observations):
        return observations @ self.matrix + self.shift


class Wider(Projection):
    def forward(self, observations):
        return super().forward(observations).repeat(1, 2)


class FailsInWorkers(Bandit):
    def __init__(self, breaks=False, env_index=0):
        assert not (breaks and env_index > 1)


@pytest.mark.parametrize("change", [{"env.kwargs.nonsense": 1}, {"env.kwargs.breaks": True}, {"model.encoder": Wider}])
def test_a_resume_that_fails_leaves_the_folder_as_it_was(train, change):
    run = train(FailsInWorkers, "stop.steps=200", model={"encoder": Projection}).path
    before = contents(run)
    with pytest.raises((InputError, TrainingError)):
        raylearn.run({"output": run, "stop.steps": 400, **change}, resume=True)
    assert contents(run) == before


@pytest.mark.parametrize("algorithm", ["dqn", "a3c"])
def test_what_an_encoder_draws_at_random_is_the_same_everywhere(train, algorithm):
    model = {"encoder": Projection}
    result = train(toy("Bandit"), "stop.steps=200", model=model, algorithm=algorithm)
    stored = latest(result.path)["learners"][0]
    np.testing.assert_equal(
        latest(resume(result, "seed=5", "stop.steps=400").path)["learners"][0]["weights"]["buffers"],
        stored["weights"]["buffers"],
    )

    plan = make_plan(toy("Bandit"), "seed=5", model=model, algorithm=algorithm)
    learner, worker = plan.make_learner(0), plan.make_worker(0, 0)
    learner.load_state_dict(stored)
    worker.explorers[0].load(weights_of(learner))
    learning = learner.engine._model if algorithm == "dqn" else worker._sources[0]._engine._model
    assert torch.equal(learning.encoder.module.shift, worker.explorers[0].network.model.encoder.module.shift)
    assert algorithm == "a3c" or torch.equal(
        learning.encoder.module.matrix, worker.explorers[0].network.model.encoder.module.matrix
    )


def test_a_checkpoint_holds_nothing_of_its_device(train):
    """It has arrays alone, so one that a GPU wrote differs only in its config."""
    result = train(toy("Bandit"), *LEARN, "model.compiled=false")
    state, config = latest(result.path), result.path / "config.yaml"
    state["config"]["learner"]["device"] = "cuda:3"
    tensor_file.save(result.path / "checkpoints/step-000000003008.safetensors", state)
    config.write_text(config.read_text().replace("device: auto", "device: cuda:3"))
    assert fresh_mean(result.path, checkpoint="latest") == 1
    with pytest.raises(InputError, match="finds no cuda:3 device; use auto or cpu"):
        resume(result, "stop.steps=4000")
    resume(result, "stop.steps=4000", "learner.device=cpu", "model.compiled=true")
    assert fresh_mean(result.path, checkpoint="latest") == 1


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo", "impala"])
def test_scores_are_raw_in_training_and_in_evaluation(train, algorithm):
    env = {"id": toy("Counter"), "kwargs": {"tag": 50, "length": 3}, "clip_rewards": True, "reward_scale": 0.1}
    result = train(env, "stop.steps=512", algorithm=algorithm)
    summary = json.loads((result.path / "summary.json").read_text())
    assert summary["best_score"] == rows(result.path)[-1]["train_score"] == fresh_mean(result.path) == 150


@pytest.mark.parametrize(("value", "is_same"), [((1, 2), True), (np.array([1, 2]), True), ((1, 3), False)])
def test_a_list_in_a_run_of_the_first_release_may_have_been_a_tuple_or_an_array(train, value, is_same):
    run = train(untidy("Keeping", value=[1, 2]), "stop.steps=256", "evaluation.episodes=0").path
    state = latest(run)
    state["config"]["format_version"] = 1
    tensor_file.save(run / "checkpoints/step-000000000256.safetensors", state)
    summary = raylearn.run({"output": run, "stop.steps": 512, "env.kwargs.value": value}, resume=True).summary
    assert summary["replay_size"] == (512 if is_same else 256)
