"""A table of legal combinations is never read as a mask for each part."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import raylearn
from tests.helpers import make_config, tried

TWO_BY_TWO = spaces.MultiDiscrete([2, 2])
TABLE = np.eye(2, dtype=np.int8)


def env_with(action_space, mask, where):
    class Fixed(gymnasium.Env):
        def __init__(self):
            self.action_space, self.observation_space = action_space, spaces.Discrete(2)
            self.seen, self.info = 0, {"action_mask": mask}
            if where.endswith("observation"):
                parts = {"cue": spaces.Discrete(2), "action_mask": spaces.MultiBinary(np.shape(mask))}
                self.observation_space, self.seen, self.info = spaces.Dict(parts), {"cue": 0, **self.info}, {}

        def reset(self, *, seed=None, options=None):
            return self.seen, self.info

        def step(self, action):
            return self.seen, 0.0, True, False, self.info

    if where.startswith("batched"):
        return lambda: gymnasium.vector.SyncVectorEnv([Fixed] * 3)
    return Fixed


@pytest.mark.parametrize("where", ["info", "observation", "batched info", "batched observation"])
@pytest.mark.parametrize("sizes", [(2, 2), (1, 2, 3)])
def test_a_table_is_refused_if_it_could_be_a_mask_for_each_part(where, sizes):
    with pytest.raises(raylearn.InputError, match="table of the legal combinations"):
        tried(env_with(spaces.MultiDiscrete(sizes), np.ones(sizes, np.int8), where))


@pytest.mark.parametrize("where", ["info", "observation", "batched info", "batched observation"])
def test_a_table_makes_the_action_one_choice_unless_it_is_transposed(where):
    space = spaces.MultiDiscrete([3, 4])
    assert tried(env_with(space, np.ones((3, 4), np.int8), where)).plan.task.model.actions.sizes == [12]
    with pytest.raises(raylearn.InputError, match=r"has shape \(4, 3\), but a table"):
        tried(env_with(space, np.ones((4, 3), np.int8), where))


@pytest.mark.parametrize("where", ["info", "observation", "batched info", "batched observation"])
@pytest.mark.parametrize(
    ("space", "shape", "message"),
    [
        (spaces.MultiDiscrete([3, 4]), (12,), r"give it the shape \(3, 4\)"),
        (spaces.MultiDiscrete([5, 3]), (4, 2), "however many rows exist"),
        (spaces.Dict(task=spaces.Discrete(3), machine=spaces.Discrete(3)), (3, 3), "could be mixed up"),
    ],
)
def test_a_table_whose_axes_are_in_doubt_is_refused(where, space, shape, message):
    with pytest.raises(raylearn.InputError, match=message):
        tried(env_with(space, np.ones(shape, np.int8), where))


def test_a_rule_gets_a_batched_simulators_table_as_it_was_written(tmp_path):
    table = np.zeros((3, 4), np.int8)
    table[2, 1] = 1

    def rule(observation, info):
        return np.argwhere(info["action_mask"])[0]

    env = env_with(spaces.MultiDiscrete([3, 4]), table, "batched info")
    settings = {"demonstrations": {"source": rule, "steps": 100, "updates": 5}, "stop.steps": 200, "algorithm": "ppo"}
    assert raylearn.run(make_config(env, output=tmp_path, **settings)).summary["rule_score"] == 0


@pytest.mark.parametrize("where", ["info", "batched info"])
@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (TWO_BY_TWO, TABLE.tolist()),
        (spaces.Tuple([spaces.Discrete(2)] * 2), TABLE),
        (spaces.Dict(pair=TWO_BY_TWO, speed=spaces.Discrete(2)), {"pair": TABLE, "speed": TABLE[0]}),
    ],
)
def test_a_table_is_refused_in_any_form(where, space, mask):
    with pytest.raises(raylearn.InputError, match="table of the legal combinations"):
        tried(env_with(space, mask, where))


@pytest.mark.parametrize("where", ["info", "batched info"])
@pytest.mark.parametrize(
    ("sizes", "mask"),
    [
        ((2, 2), tuple(TABLE)),
        ((2, 2), TABLE.ravel()),
        ((3, 3), np.eye(2, 3, dtype=np.int8)),
        ((2, 2, 2), np.ones((3, 2), np.int8)),
        ((3, 3, 3), np.eye(3, dtype=np.int8)),
    ],
)
def test_a_row_for_each_part_is_taken(where, sizes, mask):
    (leaf,) = tried(env_with(spaces.MultiDiscrete(sizes), mask, where)).plan.task.model.observations.masks
    assert leaf.size == sum(sizes)
