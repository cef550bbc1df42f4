"""Batched simulators with sets, with copies of their own, and of another size after a resume."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import raylearn
from raylearn.envs.batched.making import checked
from tests.batched_envs import MODES, Uneven
from tests.helpers import BRIEFEST, latest, resume

ROW = spaces.Box(0, 1, (2,))
SETS = {"sequence": spaces.Sequence(ROW, stack=True), "graph": spaces.Graph(ROW, spaces.Discrete(2))}


class TimedSets(Uneven):
    """Only time limits end its episodes."""

    def __init__(self, mode, kind):
        super().__init__(mode)
        self.is_odd[:] = False
        self.single_observation_space, self.kind = SETS[kind], kind

    def observe(self):
        rows = [np.full((1 + int(step), 2), 0.5, np.float32) for step in self.states[:, 2]]
        if self.kind == "graph":
            return tuple(spaces.GraphInstance(nodes, np.array([1]), np.array([[0, 0]])) for nodes in rows)
        return tuple(rows)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", SETS)
def test_sets_train_through_a_time_limit_at_which_no_copy_terminates(train, mode, kind):
    summary = train({"id": TimedSets, "kwargs": {"mode": mode, "kind": kind}}, *BRIEFEST, algorithm="ppo").summary
    assert summary["updates"] > 0
    assert (summary["restarts"], summary["best_score"]) == (0, 3.5)


class Noting(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.options = options and dict(options)
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


def test_the_reset_mask_stays_away_from_the_copies_and_spares_the_others_statistics():
    copies = SyncVectorEnv([Noting] * 2, autoreset_mode="Disabled")
    recorder = RecordEpisodeStatistics(copies)
    simulator = checked(recorder)
    simulator.reset(seed=0)
    simulator.step(np.zeros(2, int))
    simulator.reset(options={"reset_mask": np.array([False, True]), "level": 3})
    assert [env.options for env in copies.envs] == [None, {"level": 3}]
    assert recorder.episode_returns.tolist() == [1, 0]


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_a_resume_follows_the_simulators_new_size(train, algorithm):
    env = {"id": "tests.batched_envs:Uneven", "kwargs": {"mode": "SameStep", "num_envs": 4}}
    first = train(env, *BRIEFEST, algorithm=algorithm)
    for copies, steps in ((16, 600), (2, 900)):
        summary = raylearn.run(
            {"output": first.path, "env.kwargs.num_envs": copies, "stop.steps": steps}, resume=True
        ).summary
        assert summary["steps"] >= steps
        assert latest(first.path)["config"]["rollout"]["envs_per_worker"] == copies
    resume(first, "env.kwargs.num_envs=5", "stop.steps=1200")
    assert latest(first.path)["config"]["rollout"]["envs_per_worker"] == 5
    with pytest.raises(raylearn.InputError, match=r"rollout.envs_per_worker: is 3, but .* has 5 copies"):
        raylearn.run({"output": first.path, "rollout.envs_per_worker": 3}, resume=True)
