"""One contract for every vector backend."""

import os
import signal
import threading
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest

from raylearn import InputError
from raylearn.envs import EnvError, VectorEnv, make_vector_env
from tests.helpers import background, is_alive, until
from tests.toy_envs import Counter, Faulty, Gated, Limited, Matching, NestedBandit, Toy

REMOTE = ["subprocess", "shared_memory", "ray"]


@pytest.fixture(params=["inline", *REMOTE])
def backend(request):
    if request.param == "ray":
        request.getfixturevalue("private_ray")
    return request.param


@pytest.mark.parametrize(
    "make", [Counter, NestedBandit, partial(Matching, "mixed"), partial(gymnasium.make, "Taxi-v4", max_episode_steps=4)]
)
def test_trajectories_are_those_of_gymnasiums_own_loop(backend, make):
    reference = gymnasium.vector.SyncVectorEnv([make] * 3, autoreset_mode="SameStep")
    singles = [make() for _ in range(3)]
    with closing(VectorEnv([make] * 3, backend, processes=2)) as envs:
        assert (envs.observation_space, envs.action_space) == (reference.observation_space, reference.action_space)
        np.testing.assert_equal(envs.reset(seed=5), reference.reset(seed=5))
        for index, single in enumerate(singles):
            single.reset(seed=5 + index)
        envs.action_space.seed(0)
        history = []
        for _ in range(12):
            actions = envs.action_space.sample()
            history.append((envs.step(actions), reference.step(actions)[:4]))
            infos = history[-1][0][4]
            for index, action in enumerate(gymnasium.vector.utils.iterate(envs.action_space, actions)):
                final, _, terminated, truncated, _ = singles[index].step(action)
                assert (terminated or truncated) == ("final_obs" in infos and infos["_final_obs"][index])
                if terminated or truncated:
                    np.testing.assert_equal(infos["final_obs"][index], final)
                    singles[index].reset()
        for ours, theirs in history:  # compared only now, so a view that was overwritten would show
            np.testing.assert_equal(ours[:4], theirs)


def test_subsets_attributes_lambdas_and_closing(backend):
    envs = VectorEnv([lambda tag=tag: Counter(tag, 2) for tag in (1, 2, 3, 4)], backend, processes=2)
    envs.reset()
    observations, rewards, *_ = envs.step([0, 0], ids=[3, 0])
    assert (observations.tolist(), rewards.tolist()) == ([[4, 0, 1], [1, 0, 1]], [4, 1])
    *_, terminated, _, infos = envs.step([0, 0], ids=[1, 3])
    assert (terminated.tolist(), infos["final_obs"][1].tolist()) == ([False, True], [4, 0, 2])
    assert envs.reset(ids=[1])[0].tolist() == [[2, 1, 0]]
    assert envs.reset(options={"reset_mask": np.arange(4) == 2})[0][:, 1:].tolist() == [[0, 1], [1, 0], [1, 0], [1, 0]]
    envs.set_attr("tag", [30, 10], ids=[2, 0])
    with pytest.raises(EnvError, match="no_such_thing"):
        envs.get_attr("no_such_thing")
    assert envs.get_attr("tag") == (10, 2, 30, 4)
    assert envs.call("outcome", 0, ids=[2]) == ((30.0, False, False),)
    with pytest.raises(ValueError, match="distinct"):
        envs.step([0, 0], ids=[1, 1])
    envs.close()
    envs.close()
    with pytest.raises(RuntimeError, match="closed"):
        envs.reset()


@pytest.mark.parametrize("backend", REMOTE, indirect=True)
def test_asynchronous_steps_do_not_wait_for_a_slow_env(backend, tmp_path):
    gate = tmp_path / "gate"
    with closing(VectorEnv([partial(Counter, 1, 99), partial(Gated, gate)], backend, processes=2)) as envs:
        envs.reset(seed=0)
        envs.send([0], [1])
        for step in (1, 2, 3):
            envs.send([0], [0])
            ids, observations, *_ = envs.receive(1)
            assert (ids.tolist(), observations.tolist()) == ([0], [[1, 0, step]])
        assert envs.receive(1, timeout_seconds=0.01)[0].tolist() == []
        with pytest.raises(RuntimeError, match="still stepping"):
            envs.send([0], [1])
        gate.touch()
        ids, _, rewards, *_ = envs.receive(2)
        assert (ids.tolist(), rewards.tolist()) == ([1], [7])


@pytest.mark.parametrize("backend", REMOTE, indirect=True)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"env 1 \(Faulty\) failed at step 1 .*the simulator broke"),
        ("shape", r"env 1 \(Faulty\) failed at step 1 .*'observation' has shape \(1,\)"),
        ("kill", "of env 1 (was killed by signal 9|died)"),
        ("hang", "env 1 did not answer within 1 s"),
    ],
)
def test_a_failing_env_gives_an_error_that_names_it(backend, fault, message):
    envs = VectorEnv([Counter, partial(Faulty, fault, 1)], backend, processes=2)
    envs.reset()
    processes = [psutil.Process(host._child.pid) for host in envs._pool.hosts if backend != "ray"]
    if fault == "hang":
        envs._pool._timeout_seconds = 1
    with pytest.raises(EnvError, match=message):
        envs.step([0, 0])
    assert envs.closed
    assert not any(map(is_alive, processes))


def test_a_killed_parent_leaves_no_children_or_shared_memory(tmp_path):
    script = """if True:
        from raylearn.envs import VectorEnv
        from tests.toy_envs import Counter, Faulty
        envs = VectorEnv([Counter, lambda: Faulty("hang", 1)], "shared_memory", processes=2)
        envs.reset(); envs.send([0, 0]); envs.receive(1); open("ready", "w"); envs.receive(1)"""
    before = set(os.listdir("/dev/shm"))
    with background("-c", script, cwd=tmp_path) as parent:
        until((tmp_path / "ready").exists, parent)
        children = parent.children()
        assert len(children) == 2
        parent.send_signal(signal.SIGKILL)
        until(lambda: not any(map(is_alive, children)))
    assert set(os.listdir("/dev/shm")) <= before


class Sloppy(Toy):
    def reset(self, *, seed=None, options=None):
        return 0.5, None

    def step(self, action):
        info = {"lock": threading.Lock(), "mixed": [None, 1.5][action], "ragged": np.zeros(action + 1)}
        return [[np.float64(2)]], np.array([[3]]), np.int8(0), np.array([False]), info


def test_what_envs_really_return_is_forgiven(backend):
    with closing(VectorEnv([Sloppy] * 2, backend, processes=1)) as envs:
        assert envs.reset()[0].tolist() == [[0.5], [0.5]]
        observations, rewards, _, _, infos = envs.step([0, 1])
        assert (observations.dtype, rewards.tolist(), infos["mixed"].tolist()) == (np.float32, [3, 3], [None, 1.5])


def test_differing_spaces_are_refused():
    with pytest.raises(InputError, match="env 1 has the spaces"):
        VectorEnv([Counter, Limited])


def test_ray_envs_reserve_their_resources(private_ray):
    import ray

    total = ray.cluster_resources()["CPU"]
    with closing(VectorEnv([Counter] * 2, "ray", resources_per_env={"CPU": 0.5})):
        until(lambda: ray.available_resources().get("CPU", 0) == total - 1)
    with pytest.raises(InputError, match="would reserve 1 GPU, and Ray has 0"):
        VectorEnv([Counter], "ray", resources_per_env={"GPU": 1})


def test_native_cartpole_resets_in_the_same_step():
    envs = make_vector_env("CartPole-v1", 4, "native")
    before, _ = envs.reset(seed=0)
    ends = 0
    for _ in range(60):
        after, rewards, terminated, _, infos = envs.step(np.array([0, 1, 0, 1]))
        reached = np.array([infos["final_obs"][i] if terminated[i] else after[i] for i in range(4)])
        np.testing.assert_allclose(reached[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)
        assert (np.abs(after[terminated]) <= 0.05).all()
        assert rewards.tolist() == [1] * 4
        before, ends = after, ends + terminated.sum()
    assert ends > 10


def test_a_users_native_env_is_reset_through_its_mask(monkeypatch):
    def vector(num_envs):
        return gymnasium.vector.SyncVectorEnv([partial(Counter, 1, length) for length in (1, 3)])

    spec = gymnasium.envs.registration.EnvSpec("Pair-v0", Counter, vector_entry_point=vector)
    monkeypatch.setitem(gymnasium.registry, "Pair-v0", spec)
    envs = make_vector_env("Pair-v0", 2, "native")
    envs.reset()
    observations, *_, infos = [envs.step(np.zeros(2, int)) for _ in range(2)][-1]
    assert (observations.tolist(), infos["final_obs"][0].tolist()) == ([[1, 2, 0], [1, 0, 2]], [1, 1, 1])
    with pytest.raises(InputError, match="no vector_entry_point"):
        make_vector_env("Acrobot-v1", 2, "native")
