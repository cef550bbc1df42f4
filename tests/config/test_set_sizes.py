"""No space says how many rows a set has, so the sizes of a run follow from the rows that its trial saw."""

import numpy as np
import pytest
import torch
from gymnasium.vector.utils import concatenate, create_empty_array

from raylearn import InputError
from raylearn.models.model import Model, TorchNetwork
from raylearn.models.network import initial_state
from raylearn.models.tensors import to_tensors
from raylearn.spaces.observations import packed_bytes
from tests.helpers import tried
from tests.set_envs import Jobs, Net

GB = 10**9
CHOOSING = ["model.choose_from=jobs", "env.step_seconds=1e-4"]


def resolved(kind, *overrides, **kwargs):
    return tried({"id": kind, "kwargs": kwargs}, *CHOOSING, *overrides)


def observations_of(plan, env, count):
    space, seen = env.observation_space, [env.reset(seed=seed)[0] for seed in range(count)]
    return plan.task.model.packer.pack(concatenate(space, seen, create_empty_array(space, count)))


def kept_for_backward_bytes(plan, env):
    """What PyTorch keeps of one observation, however the estimate came about."""
    model, storages = Model(plan.task.model), {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(to_tensors(observations_of(plan, env, 1)), None)
    return sum(storages.values())


@pytest.mark.parametrize("algorithm", ["ppo", "impala", "a3c", "dqn"])
@pytest.mark.parametrize(
    ("kind", "rows", "encoder"), [(Net, 5000, None), (Jobs, 10_000, None), (Jobs, 1000, "attention")]
)
def test_a_minibatch_of_large_sets_takes_under_a_gigabyte(algorithm, kind, rows, encoder):
    overrides = [f"algorithm={algorithm}"]
    if encoder:
        overrides.append(f"model.set_encoder={encoder}")
    run = resolved(kind, *overrides, rows=rows)
    step_bytes = kept_for_backward_bytes(run.plan, kind(rows))
    assert step_bytes <= run.plan.set_gradient_bytes
    assert run.parts.minibatch_steps(run.plan) * step_bytes < GB


@pytest.mark.parametrize("overrides", [[], ["stop.steps=1e8"], ["model.lstm=16"]])
def test_replay_of_large_sets_takes_about_a_gigabyte(overrides):
    run = resolved(Jobs, "algorithm=dqn", *overrides, rows=2000)
    replay, step_bytes = run.config.replay, packed_bytes(observations_of(run.plan, Jobs(2000), 1))
    assert 0.5 * GB < replay.capacity * step_bytes < 1.2 * GB
    assert replay.warmup < replay.capacity


@pytest.mark.parametrize("limit", ["null", "200"])
def test_a_set_that_grows_is_measured_late_in_its_episode(limit):
    overrides = ["algorithm=dqn", f"env.max_episode_steps={limit}"]
    growing = resolved(Jobs, *overrides, rows=2000, length=200, is_growing=True)
    assert growing.plan.set_bytes == pytest.approx(resolved(Jobs, *overrides, rows=2000).plan.set_bytes, rel=0.02)


@pytest.mark.parametrize(
    ("kind", "rows", "overrides", "key"),
    [
        (Jobs, 2000, "algorithm=dqn replay.capacity=1.5e6", "replay.capacity"),
        (Net, 5000, "algorithm=ppo learner.batch_size=1024", "learner.batch_size"),
        (Net, 5000, "algorithm=a3c rollout.envs_per_worker=64 a3c.rollout_steps=20", "rollout.envs_per_worker"),
    ],
)
def test_stated_sizes_that_cannot_fit_are_refused_at_once(monkeypatch, kind, rows, overrides, key):
    for module in ("planning.sizes", "replay.storage"):
        monkeypatch.setattr(f"raylearn.{module}.usable_memory_bytes", lambda: 16 * GB)
    with pytest.raises(InputError, match=f"{key}.*GB of memory"):
        resolved(kind, *overrides.split(), rows=rows)


@pytest.mark.parametrize("lstm", ["null", "8"])
def test_many_large_sets_are_acted_on_in_parts_with_the_same_result(monkeypatch, lstm):
    plan = resolved(Jobs, f"model.lstm={lstm}", rows=50).plan
    network, observations = TorchNetwork(plan.task.model), observations_of(plan, Jobs(50), 7)
    state = initial_state(plan.task.model, 7)
    if state is not None:
        state += np.random.default_rng(0).random(state.shape)
    at_once = network.forward(observations, state)
    monkeypatch.setattr("raylearn.models.model._SET_BYTES_PER_PASS", packed_bytes(observations) // 2)
    sizes = []
    network.model.register_forward_hook(lambda model, inputs, outputs: sizes.append(len(outputs[0])))
    in_parts = network.forward(observations, state)
    assert sizes == [3, 3, 1]
    torch.testing.assert_close(in_parts, at_once)
